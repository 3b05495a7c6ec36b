package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"tailrace/internal/app"
	"tailrace/internal/config"
	"tailrace/internal/conn"
	"tailrace/internal/logging"
	"tailrace/internal/ops"
)

// configInputs returns where cmd's configuration comes from: the file, the environment, and the flags that were given.
func configInputs(cmd *cobra.Command, need config.Need) config.Inputs {
	inputs := config.Inputs{Environ: os.Environ(), Need: need}
	inputs.File, _ = cmd.Flags().GetString(configFlag)
	inputs.Watch, _ = cmd.Flags().GetStringArray(watchFlag) // not every command has it
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if key := f.Annotations[keyAnnotation]; key != nil {
			inputs.Flags = append(inputs.Flags, config.Flag{Name: f.Name, Key: key[0], Value: f.Value.String()})
		}
	})
	return inputs
}

func loadConfig(cmd *cobra.Command, need config.Need) (*config.Config, error) {
	return config.Load(configInputs(cmd, need))
}

func newLogger(cfg *config.Config) logging.Logger {
	return logging.New(os.Stderr, cfg.Log.Level, cfg.Log.Format)
}

// serve runs a command that goes on until it is stopped, and that speaks through the log.
func serve(cmd *cobra.Command, need config.Need, run func(context.Context, app.Process, app.Reloads) error) error {
	reloads := app.ListenForReloads(configInputs(cmd, need))
	cfg, err := loadConfig(cmd, need)
	if err != nil {
		return err
	}
	log := newLogger(cfg)
	process := app.Process{Config: cfg, Log: log, Version: currentBuild().Version}
	log.Info("starting", "version", process.Version, "name", cfg.Name)
	for _, warning := range cfg.Warnings {
		log.Warn(warning)
	}
	app.LogUnworkable(log, cfg)
	if err := run(cmd.Context(), process, reloads); err != nil {
		log.Error(conn.Scrub(err.Error()))
		return reportedFailure(err)
	}
	log.Info("stopped")
	return nil
}

// withOperator runs a command that uses the configured servers, beside any running instance.
func withOperator(cmd *cobra.Command, need config.Need, run func(*app.Operator) error) error {
	cfg, err := loadConfig(cmd, need)
	if err != nil {
		return err
	}
	operator, err := app.NewOperator(cfg)
	if err != nil {
		return failed(err)
	}
	defer operator.Close()
	return usageOrFailure(run(operator))
}

// withClient runs a command that reads or updates the checkpoint record.
func withClient(cmd *cobra.Command, run func(ops.Client) error) error {
	return withOperator(cmd, config.NeedRecord, func(operator *app.Operator) error {
		client, err := operator.Client(cmd.Context())
		if err != nil {
			return err
		}
		return run(client)
	})
}
