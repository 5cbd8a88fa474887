// Peers measures quorumlock beside other lock libraries, interleaved on real
// servers that it starts, and compares the outcome with the project's targets.
//
//	go run .
//	go run . -cases 'callers|single' -subjects 'quorumlock|rueidis' -rounds 5
//	go run . -cases callers-256 -subjects quorumlock -cpuprofile cpu.prof
//
// Tables go to standard output as Markdown, and progress to standard error.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"syscall"
	"time"

	"github.com/quorumlock/quorumlock/bench"
)

// workerArgument marks a copy of this program that runs a share of a load.
const workerArgument = "-worker"

type options struct {
	cases, subjects   regexp.Regexp
	duration          time.Duration
	rounds            int
	redisServer, etcd string
	json, cpuProfile  string
	list              bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if len(os.Args) == 2 && os.Args[1] == workerArgument {
		err = bench.Work(ctx, os.Stdin, os.Stdout, openSite)
	} else {
		err = execute(ctx, os.Args[1:], os.Stdout, os.Stderr)
	}
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "peers:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string, stderr io.Writer) (*options, error) {
	var o options
	all := regexp.MustCompile("")
	flags := flag.NewFlagSet("peers", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.TextVar(&o.cases, "cases", all, "run the cases that match this `regexp`")
	flags.TextVar(&o.subjects, "subjects", all, "run the subjects that match this `regexp`")
	flags.DurationVar(&o.duration, "duration", 500*time.Millisecond, "length of one measurement; cases with few grants a second take a multiple")
	flags.IntVar(&o.rounds, "rounds", 3, "measurements of each subject in each case")
	flags.StringVar(&o.redisServer, "redis-server", "redis-server", "the redis-server or valkey-server `binary`")
	flags.StringVar(&o.etcd, "etcd", "etcd", "the etcd `binary`")
	flags.StringVar(&o.json, "json", "", "write every measurement to this `file`")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "write this process's CPU profile, tagged by case and subject, to this `file`")
	flags.BoolVar(&o.list, "list", false, "list the chosen cases and subjects, and measure nothing")
	switch err := flags.Parse(args); {
	case err != nil:
		return nil, err
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q; choose cases with -cases", flags.Arg(0))
	case o.rounds < 1 || o.duration <= 0:
		return nil, errors.New("-rounds and -duration must be positive")
	case o.redisServer == "":
		return nil, errors.New("-redis-server is empty; give the server's path")
	}
	return &o, nil
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) (err error) {
	o, err := parseOptions(args, stderr)
	if err != nil {
		return err
	}
	chosen := choose(allCases(), &o.cases, &o.subjects)
	if len(chosen) == 0 {
		return errors.New("no case has a subject that matches; see -list")
	}
	if o.list {
		for _, c := range chosen {
			fmt.Fprintf(stdout, "%-14s %s\n", c.name, c.subjects)
		}
		return nil
	}
	if o.cpuProfile != "" {
		file, err := os.Create(o.cpuProfile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	a, err := newArena(o, chosen, stderr)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.nodes.Close()) }()

	// The cases that finished are worth printing even if a later one fails.
	report, err := a.runCases(ctx, chosen)
	report.writeMarkdown(stdout)
	if o.json != "" {
		text, jsonErr := json.MarshalIndent(report, "", " ")
		err = errors.Join(err, jsonErr, os.WriteFile(o.json, text, 0o666))
	}
	return err
}
