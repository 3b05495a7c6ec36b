package main

import (
	"encoding/json"
	"errors"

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
		Short: "Exit 0 if the running instance is streaming, paused, or a healthy standby",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			path := admin.ReadyPath
			if live {
				path = admin.LivePath
			}
			return runHealth(cmd, path, asJSON)
		},
	}
	cmd.Flags().BoolVar(&live, "live", false, "ask only whether the process answers (/healthz, not /readyz)")
	cmd.Flags().BoolVar(&asJSON, jsonFlag, false, "write JSON")
	addKeyFlags(cmd, httpListenFlag)
	return cmd
}

func runHealth(cmd *cobra.Command, path string, asJSON bool) error {
	cfg, err := loadConfig(cmd, config.NeedHTTP)
	if err != nil {
		return err
	}
	if cfg.HTTP.Listen == "" {
		return errors.New("http.listen is off, so there is nothing to ask")
	}
	healthy, state, err := admin.Probe(cmd.Context(), config.Reachable(cfg.HTTP.Listen), path)
	report := healthReport{Healthy: healthy, State: state}
	if err != nil {
		report = healthReport{State: err.Error()}
	}

	if asJSON {
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
	} else {
		err = printLine(cmd, "%s", report.State)
	}
	if !report.Healthy {
		return reportedFailure(errors.New(report.State))
	}
	return failed(err)
}
