// Mocks of OpenAI, Anthropic and Gemini, since tests cannot reach the real ones. Each says "Hello there".

package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path"
	"strings"
	"time"
)

const reply = "Hello there"

var pieces = []string{"Hello", " there"}

// call is one request, with the test's settings.
type call struct {
	Model         string
	Stream        bool
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`

	set struct {
		In      int  `json:"tokens_in"`
		Out     int  `json:"tokens_out"`
		Cached  int  `json:"tokens_cached"`
		NoUsage bool `json:"omits_usage"`
		Delay   time.Duration
		Hold    string
	}
}

func with(base object, more object) object {
	all := object{}
	for _, part := range []object{base, more} {
		for name, value := range part {
			all[name] = value
		}
	}
	return all
}

func (c call) withUsage(base object, field string, usage object) object {
	if c.set.NoUsage {
		return base
	}
	return with(base, object{field: usage})
}

// Each provider gives its whole answer, and the same as events.

func (c call) chat() (object, []object) {
	base := object{"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": c.Model}
	usage := object{
		"prompt_tokens": c.set.In, "completion_tokens": c.set.Out, "total_tokens": c.set.In + c.set.Out,
		"prompt_tokens_details": object{"cached_tokens": c.set.Cached},
	}
	choice := func(field string, message object, finish any) object {
		return with(base, object{"choices": []object{{"index": 0, field: message, "finish_reason": finish}}})
	}
	var events []object
	for _, piece := range pieces {
		events = append(events, choice("delta", object{"role": "assistant", "content": piece}, nil))
	}
	events = append(events, choice("delta", object{}, "stop"))
	if c.StreamOptions.IncludeUsage {
		events = append(events, c.withUsage(with(base, object{"choices": []object{}}), "usage", usage))
	}
	whole := choice("message", object{"role": "assistant", "content": reply}, "stop")
	return c.withUsage(with(whole, object{"object": "chat.completion"}), "usage", usage), events
}

func (c call) responses() (object, []object) {
	begun := object{
		"id": "resp_1", "object": "response", "created_at": 1, "model": c.Model, "status": "in_progress",
		"output": []object{}, "usage": nil,
	}
	text := object{"type": "output_text", "text": reply, "annotations": []object{}}
	item := object{"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": []object{text}}
	whole := c.withUsage(with(begun, object{"status": "completed", "output": []object{item}}), "usage", object{
		"input_tokens": c.set.In, "output_tokens": c.set.Out, "total_tokens": c.set.In + c.set.Out,
		"input_tokens_details":  object{"cached_tokens": c.set.Cached},
		"output_tokens_details": object{"reasoning_tokens": 0},
	})
	events := []object{{"type": "response.created", "response": begun}}
	for _, piece := range pieces {
		events = append(events, object{
			"type": "response.output_text.delta", "item_id": "msg_1", "output_index": 0, "content_index": 0, "delta": piece,
		})
	}
	return whole, append(events, object{"type": "response.completed", "response": whole})
}

func (c call) messages() (object, []object) {
	base := object{"id": "msg_1", "type": "message", "role": "assistant", "model": c.Model, "content": []object{}}
	// Anthropic counts cached tokens apart from the rest.
	usage := object{"input_tokens": c.set.In - c.set.Cached, "cache_read_input_tokens": c.set.Cached, "output_tokens": c.set.Out}
	events := []object{
		{"type": "message_start", "message": c.withUsage(base, "usage", with(usage, object{"output_tokens": 1}))},
		{"type": "content_block_start", "index": 0, "content_block": object{"type": "text", "text": ""}},
	}
	for _, piece := range pieces {
		events = append(events, object{"type": "content_block_delta", "index": 0, "delta": object{"type": "text_delta", "text": piece}})
	}
	stop := object{"stop_reason": "end_turn"}
	events = append(events,
		object{"type": "content_block_stop", "index": 0},
		c.withUsage(object{"type": "message_delta", "delta": stop}, "usage", object{"output_tokens": c.set.Out}),
		object{"type": "message_stop"})
	whole := with(with(base, stop), object{"content": []object{{"type": "text", "text": reply}}})
	return c.withUsage(whole, "usage", usage), events
}

func (c call) gemini() (object, []object) {
	part := func(text string, out int, more object) object {
		content := object{"content": object{"role": "model", "parts": []object{{"text": text}}}}
		return c.withUsage(object{"candidates": []object{with(content, more)}, "modelVersion": c.Model}, "usageMetadata", object{
			"promptTokenCount": c.set.In, "candidatesTokenCount": out, "totalTokenCount": c.set.In + out,
			"cachedContentTokenCount": c.set.Cached,
		})
	}
	stop := object{"finishReason": "STOP"}
	return part(reply, c.set.Out, stop), []object{part(pieces[0], 1, nil), part(pieces[1], c.set.Out, stop)}
}

func serveModel(w http.ResponseWriter, r *http.Request, body []byte) bool {
	var c call
	var whole object
	var events []object
	bodyError := json.Unmarshal(body, &c)
	check(json.Unmarshal(must(os.ReadFile(inFolder("model"))), &c.set))
	last, verb, _ := strings.Cut(path.Base(r.URL.Path), ":")
	switch {
	case r.Method != "POST":
		return false
	case strings.HasSuffix(r.URL.Path, "/chat/completions"):
		whole, events = c.chat()
	case strings.HasSuffix(r.URL.Path, "/v1/responses"):
		whole, events = c.responses()
	case strings.HasSuffix(r.URL.Path, "/v1/messages"):
		whole, events = c.messages()
	case verb == "generateContent" || verb == "streamGenerateContent":
		c.Model, c.Stream = last, verb != "generateContent"
		whole, events = c.gemini()
	default:
		return false
	}
	w.Header().Set("Content-Type", "application/json")
	time.Sleep(c.set.Delay)
	switch {
	case bodyError != nil:
		w.WriteHeader(http.StatusBadRequest)
		w.Write(must(json.Marshal(object{"error": object{"message": bodyError.Error()}})))
	case !c.Stream:
		c.send(w, r, whole)
	case verb != "" && r.URL.Query().Get("alt") != "sse":
		c.send(w, r, events)
	default:
		c.stream(w, r, events)
		if last == "completions" {
			fmt.Fprint(w, "data: [DONE]\n\n")
		}
	}
	return true
}

func (c call) send(w http.ResponseWriter, r *http.Request, value any) {
	hold(r, c.set.Hold)
	if text := must(json.Marshal(value)); strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		sendGzip(w, text)
	} else {
		w.Write(text)
	}
}

func (c call) stream(w http.ResponseWriter, r *http.Request, events []object) {
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	for _, event := range events {
		if name, ok := event["type"]; ok {
			fmt.Fprintf(w, "event: %s\n", name)
		}
		fmt.Fprintf(w, "data: %s\n\n", must(json.Marshal(event)))
		flush(w)
		hold(r, c.set.Hold)
	}
}
