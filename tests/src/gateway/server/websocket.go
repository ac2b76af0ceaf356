// A WebSocket echo (RFC 6455) with no extensions. Each frame goes back as it came, unmasked.

package main

import (
	"bufio"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
)

const (
	acceptSuffix = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
	finalBit     = 0x80
	maskBit      = 0x80
	closing      = 8
	ping         = 9
	pong         = 10
	maxFrame     = 1 << 28
)

// readFrame gives a frame's header as a server would send it, and its payload.
func readFrame(from *bufio.Reader) (header, payload []byte, err error) {
	take := func(size uint64) []byte {
		piece := make([]byte, size)
		if err == nil {
			_, err = io.ReadFull(from, piece)
		}
		return piece
	}
	header = take(2)
	isMasked := header[1]&maskBit != 0
	header[1] &^= maskBit
	size := uint64(header[1])
	if size == 126 {
		header = append(header, take(2)...)
		size = uint64(binary.BigEndian.Uint16(header[2:]))
	} else if size == 127 {
		header = append(header, take(8)...)
		size = binary.BigEndian.Uint64(header[2:])
	}
	if !isMasked || size > maxFrame {
		return nil, nil, fmt.Errorf("the frame is unmasked or too long")
	}
	mask := take(4)
	payload = take(size)
	for at := range payload {
		payload[at] ^= mask[at%4]
	}
	return header, payload, err
}

func serveWebSocket(w http.ResponseWriter, r *http.Request, onMessage func([]byte)) {
	key := r.Header.Get("Sec-WebSocket-Key")
	hijacker, ok := w.(http.Hijacker)
	if !ok || key == "" || r.Header.Get("Upgrade") == "" {
		http.Error(w, "not a WebSocket handshake", http.StatusUpgradeRequired)
		return
	}
	socket, buffered, err := hijacker.Hijack()
	check(err)
	defer socket.Close()
	digest := sha1.Sum([]byte(key + acceptSuffix))
	fmt.Fprintf(socket, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"+
		"Sec-WebSocket-Accept: %s\r\n\r\n", base64.StdEncoding.EncodeToString(digest[:]))
	var message []byte
	for {
		header, payload, err := readFrame(buffered.Reader)
		if err != nil {
			return
		}
		opcode := header[0] & 0x0f
		switch {
		case opcode == pong:
			continue
		case opcode == ping:
			header[0] = finalBit | pong
		case opcode < closing:
			message = append(message, payload...)
			if header[0]&finalBit != 0 {
				onMessage(message)
				message = nil
			}
		}
		socket.Write(append(header, payload...))
		if opcode == closing {
			return
		}
	}
}
