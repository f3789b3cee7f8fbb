package admit

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const metricPrefix = "nodeboot_controller_"

type metrics struct {
	registry                          *prometheus.Registry
	admissions, probeFailures, errors prometheus.Counter
}

func newMetrics(countStages func() map[stage]int) *metrics {
	registry := prometheus.NewRegistry()
	counter := func(name, help string) prometheus.Counter {
		c := prometheus.NewCounter(prometheus.CounterOpts{Name: metricPrefix + name, Help: help})
		registry.MustRegister(c)
		return c
	}
	nodes := prometheus.NewDesc(metricPrefix+"nodes", "Nodes by how far they have come.", []string{"stage"}, nil)
	registry.MustRegister(
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
			counts := countStages()
			for _, stage := range stages {
				out <- prometheus.MustNewConstMetric(nodes, prometheus.GaugeValue, float64(counts[stage]), string(stage))
			}
		}),
	)
	return &metrics{
		registry:      registry,
		admissions:    counter("admissions_total", "Nodes that this replica has admitted."),
		probeFailures: counter("probe_failures_total", "Probes that have failed or taken too long."),
		errors:        counter("errors_total", "Calls to the API server that have failed, bar conflicts."),
	}
}

// Handler serves /metrics, /healthz and /readyz.
func (c *Controller) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(c.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !c.IsReady() {
			http.Error(w, "the Nodes have not been listed yet", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}
