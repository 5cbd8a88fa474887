package main

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quorumlock/quorumlock/internal/endpoint"
	"github.com/quorumlock/quorumlock/quorum"
)

func newInitCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Make a new deployment serve at once",
		Long: `Make new nodes serve at once. Blank nodes otherwise wait for one TTL, because
they cannot tell a first start from a restart that forgot a lease.

By running this you assert that no lease exists, so it belongs in provisioning and
not in a job or a service's start-up. It does nothing to a deployment that serves.`,
		Example: "  quorumlock init --nodes lock-a,lock-b,lock-c",
		Args:    exactly(0, "no arguments"),
		RunE: withClient(func(cmd *cobra.Command, _ []string, client *quorum.Client) error {
			if err := client.Bootstrap(cmd.Context()); err != nil {
				return err
			}
			return showNodes(cmd, client)
		}),
	}
}

func newReplaceCommand() *cobra.Command {
	return addYesFlag(&cobra.Command{
		Use:   "replace OLD NEW",
		Short: "Put a blank server in the place of a node that is gone for good",
		Long: `Give a stopped node's id to a blank server, and restore that from the others.
Locks go on meanwhile. --nodes is the list that still has OLD.`,
		Example:           "  quorumlock replace --nodes lock-a,lock-b,lock-c lock-c lock-d",
		Args:              exactly(2, "the old node's address and the new one's"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, args []string, client *quorum.Client) error {
			names, err := nodeNames(args)
			if err != nil {
				return err
			}
			old, next := names[0], names[1]
			err = confirm(cmd, fmt.Sprintf("This gives the place of %s to %s.\n%[1]s must stay stopped until no client lists it.", old, next))
			if err != nil {
				return err
			}
			id, err := client.ReplaceNode(cmd.Context(), args[0], args[1])
			if err != nil {
				return err
			}
			id = strings.ReplaceAll(url.QueryEscape(id), "%3A", ":")
			cmd.Printf("%s has taken the place of %s. In every client's list, write it as\n  %[1]s?id=%[3]s\n"+
				"with the scheme and login that it needs.\n", next, old, id)
			return nil
		}),
	})
}

func newResizeCommand() *cobra.Command {
	return addYesFlag(&cobra.Command{
		Use:   "resize NODES",
		Short: "Move the deployment to another list of nodes",
		Long: `Move the deployment from --nodes to NODES, which may share nodes with it. Every
lease is lost, and clients fail until they have the new list. Tokens keep growing.
If it fails half way, run it again.`,
		Example:           "  quorumlock resize --nodes lock-a,lock-b,lock-c lock-a,lock-b,lock-c,lock-d,lock-e",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, args []string, client *quorum.Client) error {
			nodes, err := splitNodes(strings.Join(args, ","))
			if err != nil {
				return err
			}
			if len(nodes) == 0 {
				return configErrorf("resize takes the new list of nodes")
			}
			names, err := nodeNames(nodes)
			if err != nil {
				return err
			}
			list := strings.Join(names, ", ")
			if err := confirm(cmd, "This moves the deployment to "+list+".\nEvery lease is lost, and clients fail until they have the new list."); err != nil {
				return err
			}
			if err := client.Resize(cmd.Context(), nodes); err != nil {
				return err
			}
			cmd.Printf("The deployment is now %s.\nGive every client the new list; with it, 'quorumlock status --wait' returns when the nodes serve.\n", list)
			return nil
		}),
	})
}

func newResetCommand() *cobra.Command {
	return addYesFlag(&cobra.Command{
		Use:   "reset",
		Short: "Make the nodes a new deployment, whatever they belonged to",
		Long: `Cure conflicting member sets or a mistaken cooldown. Stop every client first: by
running this you assert that no lease exists. Every node must be reachable.
Tokens keep growing.`,
		Example: "  quorumlock reset --nodes lock-a,lock-b,lock-c",
		Args:    exactly(0, "no arguments"),
		RunE: withClient(func(cmd *cobra.Command, _ []string, client *quorum.Client) error {
			nodes, _ := splitNodes(setting(cmd, "nodes")) // the client was made from it
			names, err := nodeNames(nodes)
			if err != nil {
				return err
			}
			err = confirm(cmd, "This makes "+strings.Join(names, ", ")+" a new deployment.\nIf any client still holds a lease, two holders can run at once.")
			if err != nil {
				return err
			}
			if err := client.Reset(cmd.Context()); err != nil {
				return err
			}
			return showNodes(cmd, client)
		}),
	})
}

func showNodes(cmd *cobra.Command, client *quorum.Client) error {
	status, err := inspectNodes(cmd.Context(), client)
	return cmp.Or(status.writeText(cmd.OutOrStdout()), err)
}

// nodeNames returns addresses as they may be shown: without their logins.
func nodeNames(addresses []string) ([]string, error) {
	names := make([]string, len(addresses))
	for i, address := range addresses {
		e, err := endpoint.Parse(address)
		if err != nil {
			return nil, configErrorf("address %d: %w", i+1, err)
		}
		names[i] = printable(e.String())
	}
	return names, nil
}

// exactly checks the number of arguments without quoting any.
func exactly(count int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) > count:
			return fmt.Errorf("%s takes %s (nodes go in --nodes, quoted if the list has spaces)", cmd.Name(), what)
		case len(args) < count:
			return fmt.Errorf("%s takes %s", cmd.Name(), what)
		}
		return nil
	}
}
