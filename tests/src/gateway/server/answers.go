// Answers that a test has scripted, echoes, and the benchmark's.

package main

import (
	"compress/gzip"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"
)

type step struct {
	Send   []byte
	Pause  time.Duration
	Hold   string
	Broken bool
}

type answer struct {
	Status  int
	Headers [][2]string
	Steps   []step
}

// hold waits until the test releases `name`, or the client leaves.
func hold(r *http.Request, name string) {
	for name != "" && r.Context().Err() == nil {
		if _, err := os.Stat(inFolder("released", name)); err == nil {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func flush(w http.ResponseWriter) {
	w.(http.Flusher).Flush()
}

func serveScripted(w http.ResponseWriter, r *http.Request) bool {
	path, _, _ := strings.Cut(r.RequestURI, "?")
	text, err := os.ReadFile(inFolder("answers", fmt.Sprintf("%x", path)))
	if err != nil {
		return false
	}
	var script answer
	check(json.Unmarshal(text, &script))
	// Or net/http would guess one.
	w.Header()["Content-Type"] = nil
	for _, header := range script.Headers {
		w.Header().Add(header[0], header[1])
	}
	w.WriteHeader(script.Status)
	for _, next := range script.Steps {
		w.Write(next.Send)
		flush(w)
		time.Sleep(next.Pause)
		hold(r, next.Hold)
		if next.Broken {
			panic(http.ErrAbortHandler)
		}
	}
	return true
}

// serveUntilClose answers as Python's http.server can: with a folded header, no length, and no TLS close_notify.
func serveUntilClose(w http.ResponseWriter) {
	socket, _, err := w.(http.Hijacker).Hijack()
	check(err)
	io.WriteString(socket, "HTTP/1.1 200 OK\r\nConnection: close\r\nX-Folded: 1\r\n 2\r\n\r\nall of it")
	socket.(*tap).Conn.(*tls.Conn).NetConn().Close()
}

func sendGzip(w http.ResponseWriter, content []byte) {
	w.Header().Set("Content-Encoding", "gzip")
	packed := gzip.NewWriter(w)
	packed.Write(content)
	packed.Close()
}

func serveEcho(w http.ResponseWriter, r *http.Request, body []byte) {
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s %s\r\nHost: %s\r\n", r.Method, r.RequestURI, r.Proto, r.Host)
	r.Header.Write(&text)
	fmt.Fprintf(&text, "\r\n%s", body)
	for name, values := range r.Header {
		w.Header()["Echo-"+name] = values
	}
	w.Header().Set("Content-Type", "text/plain")
	if strings.HasPrefix(r.URL.Path, "/echo/gzip") {
		sendGzip(w, []byte(text.String()))
	} else {
		io.WriteString(w, text.String())
	}
}

// serveUnkept writes nothing to the disk.
func serveUnkept(w http.ResponseWriter, r *http.Request) {
	size, _ := io.Copy(io.Discard, r.Body)
	r.Context().Value(connectionKey{}).(connection).tap.take()
	switch r.URL.Path {
	case "/unkept/ws":
		serveWebSocket(w, r, func([]byte) {})
	case "/unkept/events":
		w.Header().Set("Content-Type", "text/event-stream")
		for number := 0; r.Context().Err() == nil; number++ {
			fmt.Fprintf(w, "data: {\"number\":%d}\n\n", number)
			flush(w)
			time.Sleep(time.Second)
		}
	default:
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, "{\"size\":%d}", size)
	}
}
