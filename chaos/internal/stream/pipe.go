package stream

import (
	"io"
	"math"
	"net"
	"time"
)

// SocketBuffer is about what a kernel buffers for one TCP connection.
const SocketBuffer = 1 << 20

// Pipe returns the two ends of a buffered connection. As with TCP, what an end
// wrote before it closed still arrives. The server's writes never wait, as a
// Redis server's do not.
func Pipe(address string) (client, server net.Conn) {
	requests, replies := New(SocketBuffer), New(math.MaxInt)
	return &pipeEnd{replies, requests, pipeAddr(address)}, &pipeEnd{requests, replies, pipeAddr(address)}
}

type pipeEnd struct {
	in, out *Stream
	addr    pipeAddr
}

func (e *pipeEnd) Read(p []byte) (int, error)  { return e.in.Read(p) }
func (e *pipeEnd) Write(p []byte) (int, error) { return e.out.Write(p) }
func (e *pipeEnd) LocalAddr() net.Addr         { return e.addr }
func (e *pipeEnd) RemoteAddr() net.Addr        { return e.addr }

func (e *pipeEnd) Close() error {
	e.out.Finish(io.EOF)
	e.in.Abort(net.ErrClosed)
	return nil
}

func (e *pipeEnd) SetDeadline(t time.Time) error {
	e.in.SetReadDeadline(t)
	return e.SetWriteDeadline(t)
}

func (e *pipeEnd) SetReadDeadline(t time.Time) error {
	e.in.SetReadDeadline(t)
	return nil
}

func (e *pipeEnd) SetWriteDeadline(t time.Time) error {
	e.out.SetWriteDeadline(t)
	return nil
}

type pipeAddr string

func (pipeAddr) Network() string  { return "memory" }
func (a pipeAddr) String() string { return string(a) }
