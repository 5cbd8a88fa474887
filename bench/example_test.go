package bench_test

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/quorumlock/quorumlock/bench"
)

func ExampleSuite() {
	suite := bench.Suite{
		RedisServer: "redis-server",
		Points:      bench.Grid([]int{3, 5}, []int{16}, []int{1}, []time.Duration{0, time.Millisecond}),
		Duration:    5 * time.Second,
		Rate:        2000,
	}
	report, err := suite.Run(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	if err := report.WriteTable(os.Stdout); err != nil {
		log.Fatal(err)
	}
}
