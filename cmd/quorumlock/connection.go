package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/quorumlock/quorumlock/quorum"
)

// connection is what the root command's flags and the environment say about
// reaching the nodes.
type connection struct {
	nodes   []string // empty if none were given
	options []quorum.Option
}

func addConnectionFlags(flags *pflag.FlagSet) {
	text := func(name, usage string) { flags.String(name, "", usage+" ($"+variableOf(name)+")") }
	flags.StringArray("nodes", nil, "`list` of nodes: host, host:port or redis:// URL ($QUORUMLOCK_NODES)")
	text("prefix", "`text` before every key; each prefix is a deployment")
	text("user", "ACL user `name`")
	text("password-file", "`file` to read in place of $QUORUMLOCK_PASSWORD")
	text("tls-ca", "use TLS, and trust the CAs in this PEM `file`")
	text("tls-cert", "use TLS, with the client certificate in this PEM `file`")
	text("tls-key", "PEM `file` with that certificate's key")
	text("node-timeout", "`duration` a node may be silent, 2s unless set")
	flags.BoolP("verbose", "v", false, "log each change of a node's state to standard error")
}

func variableOf(flag string) string {
	return "QUORUMLOCK_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// setting returns a connection flag's value, or else that of its variable.
func setting(cmd *cobra.Command, name string) string {
	flag := cmd.Flag(name)
	if flag == nil || !flag.Changed {
		return os.Getenv(variableOf(name))
	}
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		return strings.Join(list.GetSlice(), ",")
	}
	return flag.Value.String()
}

// connectionOf reads the connection settings of any command. It dials nothing.
func connectionOf(cmd *cobra.Command) (connection, error) {
	nodes, nodesErr := splitNodes(setting(cmd, "nodes"))
	password, passwordErr := passwordOf(cmd)
	tlsConfig, tlsErr := tlsConfigOf(cmd)
	if err := cmp.Or(nodesErr, passwordErr, tlsErr); err != nil {
		return connection{}, err
	}
	c := connection{nodes: nodes, options: []quorum.Option{
		quorum.WithPrefix(setting(cmd, "prefix")),
		quorum.WithCredentials(setting(cmd, "user"), password),
		quorum.WithTLS(tlsConfig),
		quorum.WithLogger(loggerOf(cmd)),
	}}
	if text := setting(cmd, "node-timeout"); text != "" {
		timeout, err := time.ParseDuration(text)
		if err != nil {
			return connection{}, configErrorf("--node-timeout: %w", err)
		}
		c.options = append(c.options, quorum.WithNodeTimeout(timeout))
	}
	return c, nil
}

// connect returns a client for the nodes that the user gave.
func connect(cmd *cobra.Command, options ...quorum.Option) (*quorum.Client, error) {
	c, err := connectionOf(cmd)
	if err != nil {
		return nil, err
	}
	if len(c.nodes) == 0 {
		return nil, configErrorf("no nodes are given; use --nodes a,b,c or set QUORUMLOCK_NODES")
	}
	return quorum.New(c.nodes, append(c.options, options...)...)
}

// withClient runs a command with a client that is closed afterwards.
func withClient(run func(*cobra.Command, []string, *quorum.Client) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		client, err := connect(cmd)
		if err != nil {
			return err
		}
		defer client.Close()
		return run(cmd, args, client)
	}
}

// splitNodes cuts a list at commas and white space.
func splitNodes(list string) ([]string, error) {
	nodes := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	// The first half of a password that was cut would be dialled, and printed, as a host.
	open := false
	for _, node := range nodes {
		login, _, hasLogin := strings.Cut(node, "@")
		if open && hasLogin && !strings.Contains(login, "://") {
			return nil, configErrorf("a password in the list of nodes seems to have a comma or a space; " +
				"write %%2C or %%20 and start each login with redis://, or use QUORUMLOCK_PASSWORD")
		}
		open = !hasLogin && (open || strings.Contains(node, ":"))
	}
	return nodes, nil
}

func passwordOf(cmd *cobra.Command) (string, error) {
	path := setting(cmd, "password-file")
	if path == "" {
		return os.Getenv("QUORUMLOCK_PASSWORD"), nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		// Not the path: it may be the password itself, given by mistake.
		return "", configErrorf("--password-file: %w", errors.Unwrap(err))
	}
	password := strings.TrimRight(string(content), "\r\n")
	if password == "" {
		return "", configErrorf("--password-file: %s is empty", path)
	}
	return password, nil
}

// tlsConfigOf returns nil if no TLS flag is set, which leaves TLS to each URL.
func tlsConfigOf(cmd *cobra.Command) (*tls.Config, error) {
	ca, cert, key := setting(cmd, "tls-ca"), setting(cmd, "tls-cert"), setting(cmd, "tls-key")
	if ca+cert+key == "" {
		return nil, nil
	}
	config := &tls.Config{}
	if ca != "" {
		pem, err := os.ReadFile(ca)
		if err != nil {
			return nil, configErrorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, configErrorf("--tls-ca: %s has no PEM certificate", ca)
		}
	}
	if cert == "" && key != "" {
		return nil, configErrorf("--tls-key needs --tls-cert")
	}
	if cert != "" {
		pair, err := tls.LoadX509KeyPair(cert, cmp.Or(key, cert))
		if err != nil {
			return nil, configErrorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// loggerOf is silent unless asked: cron mails whatever a job prints, and each
// command says for itself what went wrong.
func loggerOf(cmd *cobra.Command) *slog.Logger {
	if verbose, _ := cmd.Flags().GetBool("verbose"); verbose {
		return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelDebug}))
	}
	return slog.New(slog.DiscardHandler)
}
