package main

import (
	"github.com/spf13/cobra"

	"tailrace/internal/app"
	"tailrace/internal/config"
)

func realtimeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "realtime",
		Short: "Stream changes from a broker to browsers by Server-Sent Events",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return serve(cmd, config.NeedRealtime, app.RunRealtime)
		},
	}
	addKeyFlags(cmd, nameFlag, natsURLFlag, kafkaBrokersFlag, realtimeListenFlag, httpListenFlag, logLevelFlag)
	return cmd
}
