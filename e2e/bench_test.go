//go:build e2e

package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
)

// medians reports the median of each unit's samples.
type medians map[string][]float64

func (m medians) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for unit, samples := range m {
		slices.Sort(samples)
		b.ReportMetric(samples[len(samples)/2], unit)
	}
}

// number parses a measurement, and ends the benchmark if anything else was printed.
func number(b *testing.B, text string) float64 {
	b.Helper()
	value, err := strconv.ParseFloat(text, 64)
	lab.Must(b, err)
	return value
}

// measure samples the time and the peak memory of a shell command beside the servers.
func (m medians) measure(b *testing.B, name, command string) {
	dir := b.TempDir()
	defer os.RemoveAll(dir)
	cmd := exec.CommandContext(b.Context(), "/usr/bin/time", "-f%M", "-o", dir+"/peak", "sh", "-ec", command)
	cmd.Dir = dir
	cmd.Env = lab.Env()
	lab.Shell(b, "sync")
	began := time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		b.Fatalf("%s: %v\n%s", command, err, out)
	}
	m[name+"-ms"] = append(m[name+"-ms"], time.Since(began).Seconds()*1000)
	kib := number(b, lab.Shell(b, "cat $1/peak", dir))
	m[name+"-MiB"] = append(m[name+"-MiB"], kib/1024)
}

// BenchmarkAgainstCloudInit has each program fetch scripts over HTTPS and run them, in a real node.
// cloud-init runs only the two stages and the one module that this takes. "scripts" is their own time.
func BenchmarkAgainstCloudInit(b *testing.B) {
	origin := lab.HTTPS(b, lab.Address(), lab.Trusted, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "#!/bin/sh\necho >>/ran\n")
	}))
	const modules = `cloud_init_modules: []
cloud_config_modules: []
cloud_final_modules: [scripts-user]
`
	n := lab.Boot(b, lab.Spec{
		OffCloud: true,
		UserData: "#cloud-config",
		Files:    map[string]string{"etc/cloud/cloud.cfg.d/99-bench.cfg": modules},
	})
	n.Await(cloudInitDone)
	n.Run("systemctl stop nodeboot-update.timer; update-ca-certificates; " +
		"curl -fsS " + origin + " >/script; chmod +x /script")
	const writeConfigs = `seq -f %s/%%g %d >/urls; (echo '#include'; cat /urls) >/var/lib/cloud/seed/nocloud/user-data
				(printf '%sactions:\n  preinstall:\n'; sed 's/^/  - script: /' /urls) >/node.yaml`
	const timeCommand = `nodeboot clean >/dev/null 2>&1; cloud-init clean >/dev/null; : >/ran; TIMEFORMAT=%%R
						time { %s; } >/dev/null 2>&1; [ $(wc -l </ran) = %d ]`
	for _, count := range []int{1, 10, 100, 1000} {
		b.Run(strconv.Itoa(count), func(b *testing.B) {
			n.Run(fmt.Sprintf(writeConfigs, origin, count, header))
			samples := medians{}
			for b.Loop() {
				for name, command := range map[string]string{
					"nodeboot":   "nodeboot run --config /node.yaml",
					"cloud-init": "cloud-init init; cloud-init modules --mode final",
					"curl":       "while read u; do curl -fsS $u -o /s; sh /s; done </urls",
					"scripts":    "while read u; do /script; done </urls",
				} {
					seconds := number(b, n.Run(fmt.Sprintf(timeCommand, command, count)))
					samples[name+"-ms"] = append(samples[name+"-ms"], seconds*1000)
				}
			}
			samples.report(b)
		})
	}
}

// upload puts a file into MinIO, and returns its SHA-256.
func upload(b *testing.B, path, key string) string {
	lab.AWS(b, lab.MinIO)
	return lab.Shell(b, `env "${@:3}" `+s5cmd+` cp "$1" "s3://boot/$2"
		sha256sum "$1" | cut -c-64; rm "$1"`, append([]string{path, key}, lab.Env()...)...)
}

const s5cmd = "s5cmd --log error --endpoint-url http://" + lab.MinIO

// BenchmarkGibibyte fetches 1 GiB from MinIO. Each program's time includes a sync, and all but s5cmd verify.
func BenchmarkGibibyte(b *testing.B) {
	dir := b.TempDir()
	lab.Shell(b, "head -c 1G /dev/urandom >$1/big", dir)
	sum := upload(b, dir+"/big", "big")
	presigner := s3.NewPresignClient(s3.NewFromConfig(lab.AWS(b, lab.MinIO)))
	presigned, err := presigner.PresignGetObject(b.Context(), &s3.GetObjectInput{Bucket: new("boot"), Key: new("big")})
	lab.Must(b, err)
	keys := "host: {files: [{path: /big, source: s3://boot/big, sha256: " + sum + "}]}"
	config := lab.WriteFile(b, dir+"/node.yaml", header+keys)
	samples := medians{}
	for b.Loop() {
		samples.measure(b, "nodeboot", lab.Binary("nodeboot")+" run --root . --config "+config)
		samples.measure(b, "s5cmd", s5cmd+" cp s3://boot/big big; sync -f .")
		samples.measure(b, "curl+sha256sum", "curl -fsS -o big '"+presigned.URL+"'; sha256sum big | grep "+sum+"; sync -f .")
	}
	samples.report(b)
}

// BenchmarkUnpack unpacks 1.2 GB in 18,000 files from a .tar.zst in MinIO, and syncs. Only nodeboot verifies.
// The files are real ones: those of the lab's two root filesystems, as often as it takes.
func BenchmarkUnpack(b *testing.B) {
	const files, bytes = 18_000, 1_200_000_000
	dir := b.TempDir()
	lab.Shell(b, `cd "$1"; mkdir tree
		find "$NODEBOOT_LAB"/debian1[23]/usr -type f -size +0 | sort >all
		head -n $2 all | xargs -d '\n' cp --parents -t tree
		for large in $(xargs -d '\n' stat -c '%s %n' <all | sort -rn | head -n 100 | cut -d' ' -f2-); do
			[ $(du -sb tree | cut -f1) -lt $3 ] || break
			cat $large $large >$(mktemp -p tree)
		done
		tar -C tree --zstd -cf tree.tar.zst .`, dir, strconv.Itoa(files), strconv.Itoa(bytes))
	b.Log(lab.Shell(b, `cd "$1"; echo $(find tree -type f | wc -l) files, $(du -sb tree tree.tar.zst); rm -r tree`, dir))
	sum := upload(b, dir+"/tree.tar.zst", "tree.tar.zst")
	keys := "host: {files: [{path: /tree, source: s3://boot/tree.tar.zst, unpack: true, sha256: " + sum + "}]}"
	config := lab.WriteFile(b, dir+"/node.yaml", header+keys)
	samples := medians{}
	for b.Loop() {
		samples.measure(b, "nodeboot", lab.Binary("nodeboot")+" run --root . --config "+config)
		samples.measure(b, "s5cmd|tar", s5cmd+" cat s3://boot/tree.tar.zst | tar --zstd -x; sync -f .")
	}
	samples.report(b)
}

// BenchmarkFleetStatus sums up a fleet in MinIO.
func BenchmarkFleetStatus(b *testing.B) {
	client := s3.NewFromConfig(lab.AWS(b, lab.MinIO))
	samples := medians{}
	status := bootstrap.Status{State: bootstrap.Ready}
	for i := range 10 {
		step := bootstrap.Step{ID: fmt.Sprint("preinstall/", i+1), State: bootstrap.StepDone, DurationMS: 100}
		status.Steps = append(status.Steps, step)
	}
	body, _ := json.Marshal(status)
	var writers errgroup.Group
	writers.SetLimit(16)
	for _, count := range []int{1000, 10_000} {
		for i := range count {
			writers.Go(func() error {
				_, err := client.PutObject(b.Context(), &s3.PutObjectInput{
					Bucket: aws.String("boot"),
					Key:    aws.String(fmt.Sprintf("fleet%d/i-%d.json", count, i)),
					Body:   strings.NewReader(string(body)),
				})
				return err
			})
		}
	}
	lab.Must(b, writers.Wait())
	for b.Loop() {
		for _, count := range []string{"1000", "10000"} {
			command := lab.Binary("nodebootctl") + " status s3://boot/fleet" + count + " | grep '^" + count + " nodes'"
			samples.measure(b, count, command)
		}
	}
	samples.report(b)
}
