package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/quorumlock/quorumlock/fencing"
	"github.com/quorumlock/quorumlock/quorum"
)

func newUnlockCommand() *cobra.Command {
	var token int64
	cmd := &cobra.Command{
		Use:   "unlock NAME",
		Short: "Take a lock away from a holder that hangs",
		Long: `Free a lock by force. A holder that crashed needs none of this: its lease ends
within one TTL. A holder that lives finds out at its next renewal, and until then
only a fencing guard keeps it apart from the next one.`,
		Example: `  quorumlock unlock nightly-backup
  quorumlock unlock nightly-backup --token 1798863660123457 --yes`,
		Args:              exactly(1, "a lock's name"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, args []string, client *quorum.Client) error {
			name := args[0]
			if err := checkName(name); err != nil {
				return err
			}
			info, err := client.Inspect(cmd.Context(), name)
			if err != nil {
				return err
			}
			if info.Foreign {
				return exitError{exitHeld, fmt.Errorf("%q is left alone: %s", name, foreignHolder)}
			}
			if cmd.Flags().Changed("token") {
				info.Holders = slices.DeleteFunc(info.Holders, func(h quorum.Holder) bool { return h.Token != fencing.Token(token) })
				if len(info.Holders) == 0 {
					return exitError{exitLost, fmt.Errorf("nobody holds %q with token %d", name, token)}
				}
			}
			return unlock(cmd, client, name, info.Holders)
		}),
	}
	cmd.Flags().Int64Var(&token, "token", 0, "free only the holder with this token")
	return addYesFlag(cmd)
}

// unlock frees each holder by its token, so one that came while the user was
// being asked is safe.
func unlock(cmd *cobra.Command, client *quorum.Client, name string, holders []quorum.Holder) error {
	if len(holders) == 0 {
		cmd.Printf("%q is free already.\n", name)
		return nil
	}
	question := fmt.Sprintf("This takes %q away from:\n", name)
	for _, h := range holders {
		if h.Token == 0 {
			return exitError{exitNoQuorum, fmt.Errorf("the nodes do not agree on the token of %s yet; try again", describeHolder(h))}
		}
		question += fmt.Sprintf("  %s, token %v\n", describeHolder(h), h.Token)
	}
	if err := confirm(cmd, question+"Until it notices, it runs alongside the next holder."); err != nil {
		return err
	}
	for _, h := range holders {
		if err := client.ForceRelease(cmd.Context(), name, h.Token); err != nil {
			return err
		}
		cmd.Printf("Took %q away from %s.\n", name, describeHolder(h))
	}
	return nil
}
