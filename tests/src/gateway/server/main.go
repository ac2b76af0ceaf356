// The server behind the gateway in tests. It shares no code with the gateway, and keeps what it is sent.
//
// Its one argument is a folder, through which ../server.rs steers it. ../mod.rs lists its routes.
package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

type connectionKey struct{}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func inFolder(names ...string) string {
	return filepath.Join(append([]string{os.Args[1]}, names...)...)
}

// route does without ServeMux, which would clean paths and redirect.
func route(w http.ResponseWriter, r *http.Request) {
	path := r.URL.Path
	if strings.HasPrefix(path, "/unkept/") {
		serveUnkept(w, r)
		return
	}
	body := keep(r)
	if serveScripted(w, r) || serveModel(w, r, body) {
		return
	}
	switch {
	case strings.HasPrefix(path, "/echo"):
		serveEcho(w, r, body)
	case strings.HasPrefix(path, "/ws"):
		serveWebSocket(w, r, keepMessage)
	case strings.HasPrefix(path, "/bare"):
		serveUntilClose(w)
	case strings.HasPrefix(path, "/silent"):
		<-r.Context().Done()
	case strings.HasPrefix(path, "/release/"):
		check(os.WriteFile(inFolder("released", filepath.Base(path)), nil, 0o644))
	case strings.HasPrefix(path, "/git/"):
		serveGit(w, r, body)
	case strings.HasPrefix(path, "/simple/"):
		servePip(w, r)
	case strings.HasPrefix(path, "/npm/"):
		serveNpm(w, r)
	default:
		io.WriteString(w, "ok\n")
	}
}

func main() {
	for _, name := range []string{"bodies", "answers", "released", "git"} {
		check(os.MkdirAll(inFolder(name), 0o755))
	}
	secure := newTLSConfig()
	ready := make(queue)
	for port, config := range map[int]*tls.Config{80: nil, 8080: nil, 443: secure, 8443: secure} {
		go ready.feed(must(net.Listen("tcp", fmt.Sprintf(":%d", port))), config)
	}
	server := http.Server{
		Handler: http.HandlerFunc(route),
		ConnContext: func(outer context.Context, socket net.Conn) context.Context {
			return context.WithValue(outer, connectionKey{}, describe(socket))
		},
	}
	fmt.Println("listening")
	log.Fatal(server.Serve(ready))
}
