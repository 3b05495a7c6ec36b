package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"tailrace/internal/admin"
	"tailrace/internal/config"
)

type healthReport struct {
	Healthy bool   `json:"healthy"`
	State   string `json:"state"`
}

func healthCommand() *cobra.Command {
	var live, asJSON bool
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Exit 0 if the running instance is streaming or a healthy standby",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, _, err := load(cmd, config.NeedHTTP)
			if err != nil {
				return err
			}
			if cfg.HTTP.Listen == "" {
				return errors.New("http.listen is off, so there is nothing to ask")
			}
			path := admin.ReadyPath
			if live {
				path = admin.LivePath
			}
			var report healthReport
			if report.Healthy, report.State, err = admin.Probe(cmd.Context(), config.Reachable(cfg.HTTP.Listen), path); err != nil {
				report = healthReport{State: err.Error()}
			}
			if asJSON {
				err = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
			} else {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), report.State)
			}
			if !report.Healthy {
				return failureError{error: errors.New(report.State), reported: true}
			}
			return failed(err)
		},
	}
	cmd.Flags().BoolVar(&live, "live", false, "ask only whether the process answers (/healthz, not /readyz)")
	cmd.Flags().BoolVar(&asJSON, jsonFlag, false, "write JSON")
	addKeyFlags(cmd, httpListenFlag)
	return cmd
}
