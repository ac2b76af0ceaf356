// What the server was sent, as lines of JSON that name a file for each body.

package main

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
)

type object = map[string]any

func store(content []byte) string {
	file := must(os.CreateTemp(inFolder("bodies"), ""))
	defer file.Close()
	must(file.Write(content))
	return file.Name()
}

func appendLine(name string, value any) {
	file := must(os.OpenFile(inFolder(name), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644))
	defer file.Close()
	check(json.NewEncoder(file).Encode(value))
}

func lowerCase(headers http.Header) http.Header {
	lowered := http.Header{}
	for name, values := range headers {
		lowered[strings.ToLower(name)] = values
	}
	return lowered
}

// keep reads the request to its end, notes it, and returns its body.
func keep(r *http.Request) []byte {
	body, err := io.ReadAll(r.Body)
	from := r.Context().Value(connectionKey{}).(connection)
	appendLine("requests", object{
		"method": r.Method, "target": r.RequestURI, "protocol": r.Proto, "host": r.Host,
		"headers": lowerCase(r.Header), "trailers": lowerCase(r.Trailer),
		"body": store(body), "is_whole": err == nil, "wire": store(from.tap.take()),
		"tls_name": from.tlsName, "connection": from.number, "client": r.RemoteAddr,
		"server": r.Context().Value(http.LocalAddrContextKey).(interface{ String() string }).String(),
	})
	return body
}

func keepMessage(message []byte) {
	appendLine("messages", store(message))
}
