// Connections, whose plain bytes are kept when they speak HTTP/1.

package main

import (
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
)

// maxWire bounds the bytes that are kept of one request as it was framed.
const maxWire = 1 << 20

// queue is a listener for connections that are past their handshake.
type queue chan net.Conn

func (q queue) Accept() (net.Conn, error) { return <-q, nil }
func (q queue) Close() error              { return nil }
func (q queue) Addr() net.Addr            { return &net.TCPAddr{} }

func (q queue) feed(listener net.Listener, config *tls.Config) {
	for {
		socket := must(listener.Accept())
		go func() {
			if config == nil {
				q <- &tap{Conn: socket}
				return
			}
			secured := tls.Server(socket, config)
			if secured.Handshake() != nil {
				socket.Close()
			} else if secured.ConnectionState().NegotiatedProtocol == "h2" {
				// net/http speaks HTTP/2 only on this very type.
				q <- secured
			} else {
				q <- &tap{Conn: secured}
			}
		}()
	}
}

type tap struct {
	net.Conn
	lock sync.Mutex
	wire []byte
}

func (t *tap) Read(buffer []byte) (int, error) {
	size, err := t.Conn.Read(buffer)
	t.lock.Lock()
	defer t.lock.Unlock()
	if len(t.wire) < maxWire {
		t.wire = append(t.wire, buffer[:size]...)
	}
	return size, err
}

// take gives what has been read since the last call.
func (t *tap) take() []byte {
	t.lock.Lock()
	defer t.lock.Unlock()
	wire := t.wire
	t.wire = nil
	return wire
}

type connection struct {
	number  int64
	tlsName *string
	tap     *tap
}

var connections atomic.Int64

func describe(socket net.Conn) connection {
	described := connection{number: connections.Add(1), tap: &tap{}}
	if tapped, ok := socket.(*tap); ok {
		described.tap, socket = tapped, tapped.Conn
	}
	if secured, ok := socket.(*tls.Conn); ok {
		name := secured.ConnectionState().ServerName
		described.tlsName = &name
	}
	return described
}
