package bench_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// builds returns this build and, where make has named it, that of the last release.
func builds() map[string]string {
	all := map[string]string{"nodeboot": binary}
	if release := os.Getenv("NODEBOOT_RELEASE"); release != "" {
		all["release"] = release
	}
	return all
}

// call runs a build under a root, and returns when it began.
func (r *rig) call(program, root string, args ...string) time.Time {
	cmd := exec.CommandContext(r.b.Context(), program, args...)
	cmd.Env = append(r.Env(), "NODEBOOT_ROOT="+root)
	began := time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		r.b.Fatalf("%s %v: %v\n%s", program, args, err, out)
	}
	return began
}

// sampleTicks samples the time of idle ticks.
func (r *rig) sampleTicks(unit, program, root string) {
	for range 9 {
		r.sample(unit, ms(time.Since(r.call(program, root, "update"))))
	}
}

// BenchmarkToFinalReport is the time from the start of the process to its last webhook.
func BenchmarkToFinalReport(b *testing.B) {
	for count, rounds := range map[int]int{1: 15, 1000: 1} {
		b.Run(strconv.Itoa(count), func(b *testing.B) {
			r := newRig(b)
			r.Put("a.sh", []byte("#!/bin/sh\ntrue\n"))
			r.configure("actions:\n  preinstall:\n" + strings.Repeat("  - script: s3://boot/a.sh\n", count))
			for b.Loop() {
				for range rounds {
					for name, program := range builds() {
						began := r.call(program, b.TempDir(), "run")
						reports := r.Controller.Reports()
						r.sample(name+"-ms", ms(reports[len(reports)-1].At.Sub(began)))
					}
				}
			}
			r.report()
		})
	}
}

// files returns keys with ten files in a directory.
func files(dir, content string) string {
	keys := "host:\n  files:\n"
	for i := range 10 {
		keys += fmt.Sprintf("    - {path: /%s/%d, content: %s}\n", dir, i, content)
	}
	return keys
}

func (r *rig) kibibytes(dir string) float64 {
	var size int64
	err := filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return err
	})
	if err != nil {
		r.b.Fatal(err)
	}
	return float64(size) / 1024
}

// BenchmarkManyUpdates compares the state and an idle tick after 1 and after 500 updates of ten files.
func BenchmarkManyUpdates(b *testing.B) {
	for name, program := range builds() {
		b.Run(name, func(b *testing.B) {
			r := newRig(b)
			for b.Loop() {
				root := b.TempDir()
				r.configure(files("etc", "first"))
				r.call(program, root, "run")
				for update := 1; update <= 500; update++ {
					r.configure(files("etc", fmt.Sprint("version-", update)))
					r.call(program, root, "update")
					if update == 1 || update == 500 {
						r.sampleTicks(fmt.Sprintf("tick-after-%d-ms", update), program, root)
						r.sample(fmt.Sprintf("state-after-%d-KiB", update), r.kibibytes(root+"/var/lib/nodeboot"))
					}
				}
			}
			r.report()
		})
	}
}

// BenchmarkIncludes is an idle tick with 16 and with 64 includes of ten files each.
func BenchmarkIncludes(b *testing.B) {
	for name, program := range builds() {
		b.Run(name, func(b *testing.B) {
			r := newRig(b)
			for b.Loop() {
				for _, count := range []int{16, 64} {
					r.configure(r.putIncludes(count))
					root := b.TempDir()
					r.call(program, root, "run")
					r.sampleTicks(fmt.Sprintf("tick-with-%d-ms", count), program, root)
				}
			}
			r.report()
		})
	}
}

func (r *rig) putIncludes(count int) (keys string) {
	keys = "include:\n"
	for i := range count {
		name := fmt.Sprint("include-", i)
		r.Put(name, []byte("apiVersion: nodeboot/v1\n"+files(name, "text")))
		keys += "  - s3://boot/" + name + "\n"
	}
	return keys
}
