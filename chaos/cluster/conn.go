package cluster

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/quorumlock/quorumlock/chaos/internal/stream"
)

// The queues stand for the network, so they must not be what limits throughput.
const bytesInFlight = 4 * stream.SocketBuffer

// conn passes calls straight to the raw connection until a fault first touches
// a direction. From then on that direction goes through a queue and a goroutine.
type conn struct {
	net.Conn
	link              *link
	requests, replies *stream.Stream
	closed            chan struct{}
	lostReply         bool // guarded by link.mu

	mu                          sync.Mutex // held to change the following, and raw deadlines
	ended                       bool
	queueRequests, queueReplies atomic.Bool
}

func newConn(l *link, raw net.Conn) *conn {
	newStream := stream.NewPrecise
	if l.client.cluster.config.InMemory {
		newStream = stream.New
	}
	return &conn{
		Conn: raw, link: l, closed: make(chan struct{}),
		requests: newStream(bytesInFlight), replies: newStream(bytesInFlight),
	}
}

func (c *conn) Write(p []byte) (int, error) {
	c.link.client.awaitResume(c.closed)
	if !c.queueRequests.Load() {
		if !c.link.fault.Load().touchesRequests() {
			return c.Conn.Write(p)
		}
		if !c.startQueue(&c.queueRequests, c.Conn.SetWriteDeadline, c.sendRequests) {
			return 0, net.ErrClosed
		}
	}
	return c.requests.WriteDue(p, c.link.requestDue())
}

func (c *conn) Read(p []byte) (int, error) {
	defer c.link.client.awaitResume(c.closed)
	if !c.queueReplies.Load() {
		n, err := c.Conn.Read(p)
		switch {
		case err != nil && c.hasEnded():
			return c.replies.Read(p) // which knows why
		case !c.link.fault.Load().touchesReplies(), errors.Is(err, os.ErrDeadlineExceeded):
			return n, err
		}
		c.queueReply(p[:n], err)
		c.startQueue(&c.queueReplies, c.Conn.SetReadDeadline, c.receiveReplies)
	}
	return c.replies.Read(p)
}

func (c *conn) startQueue(started *atomic.Bool, setRawDeadline func(time.Time) error, pump func()) (open bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended && !started.Swap(true) {
		_ = setRawDeadline(time.Time{}) // the pump will meet any error
		c.link.client.cluster.pumps.Go(pump)
	}
	return !c.ended
}

func (c *conn) sendRequests() {
	if _, err := io.Copy(struct{ io.Writer }{c.Conn}, c.requests); err != nil {
		c.requests.Abort(err)
		<-c.closed // replies may still be on their way
	}
	c.Conn.Close()
	c.link.forget(c)
}

func (c *conn) receiveReplies() {
	buffer := make([]byte, 32<<10)
	for {
		n, err := c.Conn.Read(buffer)
		if c.queueReply(buffer[:n], err); err != nil {
			return
		}
	}
}

func (c *conn) queueReply(data []byte, end error) {
	if len(data) > 0 {
		if due, lost := c.link.replyDue(c); !lost {
			_, _ = c.replies.WriteDue(data, due) // fails only when nobody reads any more
		}
	}
	if end != nil {
		c.replies.Finish(end)
	}
}

// Close leaves queued requests on their way, as a kernel does.
func (c *conn) Close() error {
	if !c.end(net.ErrClosed) {
		return net.ErrClosed
	}
	if c.queueRequests.Load() {
		c.requests.Finish(io.EOF)
		_ = c.Conn.SetReadDeadline(time.Unix(1, 0)) // wakes the reader, if the connection still lives
		return nil
	}
	c.link.forget(c)
	return c.Conn.Close()
}

// obey applies the link's fault. The caller holds link.mu.
func (c *conn) obey(fault LinkFault) {
	c.requests.Hold(fault.BlockRequests)
	c.replies.Hold(fault.BlockReplies)
	if c.lostReply && !fault.LoseReplies {
		c.reset()
	}
}

// reset breaks the connection at both ends. The caller holds link.mu.
func (c *conn) reset() {
	c.end(syscall.ECONNRESET)
	c.requests.Abort(syscall.ECONNRESET)
	c.Conn.Close()
	delete(c.link.conns, c)
}

func (c *conn) end(cause error) (first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return false
	}
	c.ended = true
	c.replies.Abort(&net.OpError{Op: "read", Net: "tcp", Addr: c.RemoteAddr(), Err: cause})
	close(c.closed)
	return true
}

func (c *conn) hasEnded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended
}

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.replies.SetReadDeadline(t)
	return c.setRawDeadline(&c.queueReplies, c.Conn.SetReadDeadline, t)
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.requests.SetWriteDeadline(t)
	return c.setRawDeadline(&c.queueRequests, c.Conn.SetWriteDeadline, t)
}

func (c *conn) setRawDeadline(queued *atomic.Bool, set func(time.Time) error, t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended || queued.Load() {
		return nil
	}
	return set(t)
}
