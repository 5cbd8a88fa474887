// Command stock takes one lock on the Redis servers given as its arguments.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/quorum"
)

func main() {
	client, err := quorum.New(os.Args[1:]) // lock-a:6379 lock-b:6379 rediss://app:secret@lock-c
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	var guard fencing.Guard // for data in memory; there are guards for SQL, Redis and HTTP
	err = client.Do(context.Background(), "stock:42", func(_ context.Context, lease *quorum.Lease) error {
		return guard.Do("stock:42", lease.Token(), func() error {
			fmt.Println("sold one, with token", lease.Token())
			return nil
		})
	})
	if err != nil {
		log.Panic(err)
	}
}
