// Package bench_test measures whole nodeboot processes against servers on loopback. Run it with make bench.
package bench_test

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// rig is a world, and the medians of what was measured in it.
type rig struct {
	*world.World
	b       *testing.B
	samples map[string][]float64
}

func newRig(b *testing.B) *rig {
	w, err := world.Start(b.TempDir())
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(w.Close)
	return &rig{World: w, b: b, samples: map[string][]float64{}}
}

func (r *rig) configure(keys string) {
	report := "report: [{webhook: {url: '" + r.Origin + "/report', secret: " + world.WebhookSecret + "}}]\n"
	r.Instance.Set("user-data", "apiVersion: nodeboot/v1\n"+report+keys)
}

func (r *rig) sample(unit string, value float64) { r.samples[unit] = append(r.samples[unit], value) }

func (r *rig) report() {
	r.b.ReportMetric(0, "ns/op")
	for unit, values := range r.samples {
		slices.Sort(values)
		r.b.ReportMetric(values[len(values)/2], unit)
	}
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

// measure runs a command in a new directory, and samples its time and its peak memory.
// GNU time starts it, since a child of this process would be charged with this process's memory.
func (r *rig) measure(name string, exit int, argv ...string) (dir string) {
	dir = r.b.TempDir()
	peak := filepath.Join(dir, "peak")
	args := append([]string{"-q", "-f%M", "-o", peak}, argv...)
	cmd := exec.CommandContext(r.b.Context(), "/usr/bin/time", args...)
	cmd.Env = append(r.Env(), "NODEBOOT_ROOT="+dir, "DIR="+dir, "CURL_CA_BUNDLE="+r.CAFile, "NO_PROXY=127.0.0.1")
	began := time.Now()
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != exit {
		r.b.Fatalf("%v: got %v, want exit code %d\n%s", argv, err, exit, out)
	}
	r.sample(name+"-ms", ms(time.Since(began)))
	r.sample(name+"-MiB", r.number(peak)/1024)
	return dir
}

func (r *rig) number(path string) float64 {
	text, _ := os.ReadFile(path)
	n, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	if err != nil {
		r.b.Fatal(err)
	}
	return n
}

const binary = "../bin/nodeboot"

// BenchmarkBoot is a whole run: metadata, credentials, one script from S3, and a signed webhook over TLS.
func BenchmarkBoot(b *testing.B) {
	r := newRig(b)
	r.Put("a.sh", []byte("#!/bin/sh\ntrue\n"))
	r.configure("actions: {preinstall: [{script: s3://boot/a.sh}]}")
	for b.Loop() {
		r.measure("nodeboot", 0, binary, "run")
	}
	r.report()
}

// BenchmarkFailure is the time from a script's last command to the webhook with its failure.
func BenchmarkFailure(b *testing.B) {
	r := newRig(b)
	r.configure(`actions: {preinstall: [{run: "sleep 0.05; date +%s%N >$DIR/exited; exit 1"}]}`)
	for b.Loop() {
		dir := r.measure("nodeboot", 1, binary, "run")
		exited := time.Unix(0, int64(r.number(filepath.Join(dir, "exited"))))
		reports := r.Controller.Reports()
		last := reports[len(reports)-1]
		r.sample("to-webhook-ms", ms(last.At.Sub(exited)))
	}
	r.report()
}

// BenchmarkSteps shows what each further step costs, with its download and its durable record.
func BenchmarkSteps(b *testing.B) {
	for _, count := range []int{1, 10, 100, 1000} {
		b.Run(strconv.Itoa(count), func(b *testing.B) {
			r := newRig(b)
			r.Put("a.sh", []byte("#!/bin/sh\ntrue\n"))
			r.configure("actions:\n  preinstall:\n" + strings.Repeat("  - script: s3://boot/a.sh\n", count))
			for b.Loop() {
				r.measure("nodeboot", 0, binary, "run")
			}
			r.report()
		})
	}
}

// BenchmarkSlowDownloads has a server that waits 200 ms before each script.
func BenchmarkSlowDownloads(b *testing.B) {
	r := newRig(b)
	r.Put("a.sh", []byte("#!/bin/sh\ntrue\n"))
	r.Hook("/a.sh", world.Slow(200*time.Millisecond))
	for b.Loop() {
		for name, count := range map[string]int{"one": 1, "ten": 10} {
			r.configure("actions:\n  preinstall:\n" + strings.Repeat("  - script: "+r.Origin+"/a.sh\n", count))
			r.measure(name, 0, binary, "run")
		}
	}
	r.report()
}

// throttled lets each connection have 8 MiB a second.
type throttled struct{ http.ResponseWriter }

func (t throttled) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(len(p)) * time.Second / (8 << 20))
	return t.ResponseWriter.Write(p)
}

// BenchmarkThrottledDownload fetches 32 MiB from a server that limits each connection's rate.
func BenchmarkThrottledDownload(b *testing.B) {
	r := newRig(b)
	content := make([]byte, 32<<20)
	r.Hook("/big", func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
		w.Header().Set("ETag", `"1"`)
		http.ServeContent(throttled{w}, req, "", time.Time{}, bytes.NewReader(content))
	})
	r.configure("host: {files: [{path: /big, source: '" + r.Origin + "/big'}]}")
	for b.Loop() {
		r.measure("nodeboot", 0, binary, "run")
		r.measure("curl", 0, "sh", "-c", "curl -fsS -o $DIR/big "+r.Origin+"/big")
	}
	r.report()
}

// BenchmarkRefusal is a whole run on input that is past a limit.
func BenchmarkRefusal(b *testing.B) {
	for name, input := range world.Oversized() {
		b.Run(name, func(b *testing.B) {
			r := newRig(b)
			r.Instance.Set("user-data", input)
			for b.Loop() {
				r.measure("nodeboot", 1, binary, "run")
			}
			r.report()
		})
	}
}
