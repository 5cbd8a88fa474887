package bench

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/quorumlock/quorumlock/chaos/cluster"
)

// relay gives a cluster's delayed links addresses, which any process can dial.
type relay struct {
	addresses []string
	links     *cluster.Client
	stop      context.CancelFunc
	pumps     sync.WaitGroup
}

func startRelay(local *cluster.Cluster, nodes []string, delay time.Duration) (*relay, error) {
	ctx, stop := context.WithCancel(context.Background())
	r := &relay{links: local.NewClient(), stop: stop}
	r.links.Delay(delay)
	for _, node := range nodes {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			r.close()
			return nil, err
		}
		context.AfterFunc(ctx, func() { listener.Close() })
		r.addresses = append(r.addresses, listener.Addr().String())
		r.pumps.Go(func() {
			for {
				client, err := listener.Accept()
				if err != nil {
					return
				}
				r.pumps.Go(func() { r.forward(ctx, client, node) })
			}
		})
	}
	return r, nil
}

// forward drops errors: the client sees its connection end, and counts that.
func (r *relay) forward(ctx context.Context, client net.Conn, node string) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	server, err := r.links.Dial(ctx, "tcp", node)
	if err != nil {
		return
	}
	defer server.Close()
	r.pumps.Go(func() {
		_, _ = io.Copy(client, server)
		client.Close()
	})
	_, _ = io.Copy(server, client)
}

func (r *relay) close() {
	r.stop()
	r.pumps.Wait()
}
