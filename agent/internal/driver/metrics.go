package driver

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/node/report"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// A metrics file that nothing rewrites would go on saying "ready". So the state lists each, for its removal.

func metricsPathsOf(c *config.Config) []string {
	var paths []string
	for _, reporter := range c.Report {
		if reporter.Prometheus != nil {
			paths = append(paths, string(reporter.Prometheus.Path))
		}
	}
	return paths
}

func readMetricsList(sys System) (paths []string) {
	text, _ := sys.Disk.Read(sys.Root.Path(layout.MetricsList))
	_ = json.Unmarshal(text, &paths) // the next process lists those in use again
	return paths
}

// setMetricsList writes only a list that differs.
func setMetricsList(sys System, paths []string) error {
	paths = slices.Compact(slices.Sorted(slices.Values(paths)))
	if slices.Equal(paths, readMetricsList(sys)) {
		return nil
	}
	text, _ := json.Marshal(paths) // strings always encode
	return sys.Disk.Write(sys.Root.Path(layout.MetricsList), text, 0o600)
}

// listMetricsFiles adds the files of a config's reporters to the list.
func listMetricsFiles(sys System, c *config.Config) {
	inUse := metricsPathsOf(c)
	if len(inUse) == 0 {
		return
	}
	if err := setMetricsList(sys, append(readMetricsList(sys), inUse...)); err != nil {
		sys.Log.Debug(fmt.Sprintf("cannot list the metrics files: %v", err))
	}
}

// MetricsFiles returns the files that a prometheus reporter has written, and that still hold its metrics.
func MetricsFiles(sys System) []string {
	return slices.DeleteFunc(readMetricsList(sys), func(path string) bool {
		content, _ := sys.Disk.Read(sys.Root.Path(path)) // one that cannot be read stays
		return !report.IsMetrics(content)
	})
}

// RemoveMetricsFiles removes the MetricsFiles, apart from those to keep. Only these stay listed.
func RemoveMetricsFiles(sys System, keep []string) error {
	var errs []error
	for _, path := range MetricsFiles(sys) {
		if !slices.Contains(keep, path) {
			errs = append(errs, sys.Disk.Remove(sys.Root.Path(path)))
		}
	}
	err := errors.Join(errs...)
	if err == nil {
		_ = setMetricsList(sys, keep) // at worst the next tick looks for the others again
	}
	return err
}
