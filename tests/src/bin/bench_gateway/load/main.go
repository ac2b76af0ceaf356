// The benchmark's client, on HTTP/1.1. Any answer but the right one ends it.
//
// Usage: load URL SECONDS CONNECTIONS keep|new BODY-FILE prints one line of JSON.
// load URL 0 CONNECTIONS events|ws - prints "open" once all streams have spoken, and holds them.
package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"sort"
	"strconv"
	"sync"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// newTransport looks the name up once, so that no figure includes the resolver.
func newTransport(target *url.URL, connections int, keep bool) *http.Transport {
	address := net.JoinHostPort(must(net.LookupHost(target.Hostname()))[0], target.Port())
	return &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return net.Dial("tcp", address)
		},
		TLSNextProto:        map[string]func(string, *tls.Conn) http.RoundTripper{},
		MaxIdleConnsPerHost: connections,
		DisableKeepAlives:   !keep,
	}
}

func send(transport *http.Transport, request *http.Request, status int) io.ReadCloser {
	answer := must(transport.RoundTrip(request))
	if answer.StatusCode != status {
		log.Fatalf("%s: %s", answer.Status, must(io.ReadAll(answer.Body)))
	}
	return answer.Body
}

func post(transport *http.Transport, target string, body []byte) {
	request := must(http.NewRequest("POST", target, bytes.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	answer := send(transport, request, http.StatusOK)
	defer answer.Close()
	if text := string(must(io.ReadAll(answer))); text != fmt.Sprintf(`{"size":%d}`, len(body)) {
		log.Fatalf("the server said %s to %d bytes", text, len(body))
	}
}

func inParallel(workers int, work func(int)) {
	var group sync.WaitGroup
	group.Add(workers)
	for worker := 0; worker < workers; worker++ {
		go func(worker int) {
			defer group.Done()
			work(worker)
		}(worker)
	}
	group.Wait()
}

func measure(transport *http.Transport, target string, length time.Duration, connections int, body []byte) {
	inParallel(connections, func(int) { post(transport, target, []byte("{}")) })
	var lock sync.Mutex
	var times []float64
	start := time.Now()
	inParallel(connections, func(worker int) {
		for number := 0; time.Since(start) < length; number++ {
			// One request sent over and over would be a loop.
			distinct, sent := fmt.Sprintf("%s?n=%d-%d", target, worker, number), time.Now()
			post(transport, distinct, body)
			took := time.Since(sent).Seconds()
			lock.Lock()
			times = append(times, took)
			lock.Unlock()
		}
	})
	seconds := time.Since(start).Seconds()
	sort.Float64s(times)
	result := map[string]any{"requests": len(times), "seconds": seconds, "median": times[len(times)/2]}
	fmt.Println(string(must(json.Marshal(result))))
}

func openStream(transport *http.Transport, target string, isWebSocket bool) {
	request := must(http.NewRequest("GET", target, nil))
	var stream io.Reader
	if isWebSocket {
		request.Header = http.Header{
			"Connection": {"Upgrade"}, "Upgrade": {"websocket"},
			"Sec-Websocket-Version": {"13"}, "Sec-Websocket-Key": {"AAAAAAAAAAAAAAAAAAAAAA=="},
		}
		stream = send(transport, request, http.StatusSwitchingProtocols)
		// A text frame under a mask of zeros.
		must(stream.(io.Writer).Write([]byte("\x81\x83\x00\x00\x00\x00hi\n")))
	} else {
		stream = send(transport, request, http.StatusOK)
	}
	must(bufio.NewReader(stream).ReadString('\n'))
	go func() {
		_, err := io.Copy(io.Discard, stream)
		log.Fatal("a stream ended: ", err)
	}()
}

func main() {
	target, mode := os.Args[1], os.Args[4]
	seconds, connections := must(strconv.Atoi(os.Args[2])), must(strconv.Atoi(os.Args[3]))
	transport := newTransport(must(url.Parse(target)), connections, mode != "new")
	if mode == "keep" || mode == "new" {
		measure(transport, target, time.Duration(seconds)*time.Second, connections, must(os.ReadFile(os.Args[5])))
		return
	}
	const openers = 8
	inParallel(openers, func(worker int) {
		for number := worker; number < connections; number += openers {
			openStream(transport, fmt.Sprintf("%s?n=%d", target, number), mode == "ws")
		}
	})
	fmt.Println("open")
	time.Sleep(time.Minute)
}
