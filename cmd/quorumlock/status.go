package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/quorumlock/quorumlock/quorum"
)

func newStatusCommand() *cobra.Command {
	var asJSON, wait bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "status [NAME]",
		Short: "Show the nodes' health, or a lock's holder and waiters",
		Long: `Show each node's state, with the remedy for any fault. With a NAME, show who
holds that lock and how many wait. The exit status is 0 while a majority serves,
whether or not the lock is held, and 69 or 78 otherwise.`,
		Example: `  quorumlock status
  quorumlock status nightly-backup --json
  systemctl restart redis && quorumlock status --wait --timeout 2m`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, args []string, client *quorum.Client) error {
			if timeout < 0 || timeout > 0 && !wait {
				return configErrorf("--timeout needs --wait, and must not be negative")
			}
			if len(args) == 1 {
				if err := checkName(args[0]); err != nil {
					return err
				}
			}
			var waitErr error
			if wait {
				waitErr = waitServing(cmd, client, timeout)
			}
			var shown statusView
			var err error
			if len(args) == 1 {
				shown, err = inspectLock(cmd.Context(), client, args[0])
			} else {
				shown, err = inspectNodes(cmd.Context(), client)
			}
			if cmd.Context().Err() != nil {
				return cmd.Context().Err()
			}
			write := shown.writeText
			if asJSON {
				write = func(w io.Writer) error { return writeJSON(w, shown) }
			}
			return cmp.Or(write(cmd.OutOrStdout()), waitErr, err)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&wait, "wait", false, "first restore restarted nodes, and wait until every node serves")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "give up --wait after this long (default: never)")
	return cmd
}

// waitServing names, once, the nodes that keep it waiting.
func waitServing(cmd *cobra.Command, client *quorum.Client, timeout time.Duration) error {
	ctx, cancel := within(cmd.Context(), timeout)
	var explaining sync.WaitGroup
	defer explaining.Wait()
	defer cancel()
	explaining.Go(func() {
		if !sleep(ctx, firstExplanation) {
			return
		}
		if status, _ := inspectNodes(ctx, client); len(status.faults) > 0 && ctx.Err() == nil {
			complain(cmd.ErrOrStderr(), &quorum.Error{Op: "waiting", Err: errors.New("not every node is serving"), Nodes: status.faults})
		}
	})
	return explainTimeout(client.WaitServing(ctx), timeout)
}

// statusView is a status that can be shown as text, and marshalled.
type statusView interface{ writeText(io.Writer) error }

// writeJSON also escapes the controls that JSON allows and a terminal acts on.
func writeJSON(w io.Writer, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	var safe strings.Builder
	for _, r := range string(text) {
		if r == '\n' || unicode.IsGraphic(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err = fmt.Fprintln(w, safe.String())
	return err
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// withoutNodes drops the causes by node, where a table has shown them.
func withoutNodes(err error) error {
	if failure, ok := errors.AsType[*quorum.Error](err); ok {
		return failure.Err
	}
	return err
}
