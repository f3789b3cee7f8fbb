package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
)

const (
	launchWithoutRole = "launch --run-id 42 --config node.yaml --image ami-1 --type m5.large "
	launchLine        = launchWithoutRole + "--instance-profile node "
)

func ready(id string) bootstrap.Status {
	return bootstrap.Status{InstanceID: id, NodeName: "node-" + id, State: bootstrap.Ready, Updated: bootstrap.Now()}
}

// start begins a parallel test.
func start(t *testing.T) (fixture, *mockEC2) {
	t.Parallel()
	a := setup(t)
	return a, a.mockEC2()
}

func wantSeen(t *testing.T, ec2 *mockEC2, want string) {
	t.Helper()
	if got := ec2.seen(); !strings.HasSuffix(got, want) {
		t.Errorf("subnets and instances: got %s, want %s", got, want)
	}
}

func TestCapacity(t *testing.T) {
	t.Parallel()
	const (
		none      = "InsufficientInstanceCapacity"
		reclaimed = "Server.SpotInstanceTermination"
	)
	type bySubnet = map[string]string
	for name, tc := range map[string]struct {
		flags            string
		refuse, takeBack bySubnet
		code             int
		want             string
	}{
		"the cheapest zone, then the next": {
			flags: "--spot", refuse: bySubnet{"cheap": none}, want: "[cheap costly] [running]",
		},
		"no spot capacity": {
			flags: "--spot --max-price 0.3", refuse: bySubnet{"cheap": none}, code: 5, want: "[cheap] []",
		},
		"limit": {
			flags: "--spot", refuse: bySubnet{"cheap": "VcpuLimitExceeded"}, code: 6, want: "[cheap] []",
		},
		"no capacity": {
			flags: "--zone a", refuse: bySubnet{"costly": none}, code: 7, want: "[costly] []",
		},
		"another error": {
			flags: "--spot", refuse: bySubnet{"cheap": "InvalidAMIID.NotFound"}, code: 1, want: "[cheap] []",
		},
		"taken back, then the next": {
			flags: "--spot", takeBack: bySubnet{"cheap": reclaimed}, want: "[cheap costly] [terminated running]",
		},
		"taken back everywhere": {
			flags:    "--spot",
			takeBack: bySubnet{"cheap": reclaimed, "costly": reclaimed},
			code:     5,
			want:     "[cheap costly] [terminated terminated]",
		},
		"no capacity after all": {
			flags: "--zone a", takeBack: bySubnet{"costly": "Server." + none}, code: 7, want: "[costly] [terminated]",
		},
		"terminated for another cause": {
			flags: "--spot", takeBack: bySubnet{"cheap": "Client.InternalError"}, code: 1, want: "[cheap] [terminated]",
		},
		"all too expensive": {flags: "--spot --max-price 0.15", code: 5, want: "[] []"},
		"no usable subnet":  {flags: "--zone c", code: 1, want: "[] []"},
		"wrong usage":       {flags: "--max-price 1", code: 2, want: "[] []"},
	} {
		t.Run(name, func(t *testing.T) {
			a, ec2 := start(t)
			ec2.change(func(s *ec2State) {
				s.refuse = tc.refuse
				s.takeBack = tc.takeBack
			})
			a.report(ready("i-0"))
			a.report(ready("i-1"))
			a.exits(tc.code, launchLine+tc.flags)
			wantSeen(t, ec2, tc.want)
		})
	}
}

func TestTwoCallersAtOnceGetTheSameInstance(t *testing.T) {
	a, ec2 := start(t)
	a.report(ready("i-0"))
	ec2.change(func(s *ec2State) { s.hidden = 100 })
	var callers sync.WaitGroup
	for range 2 {
		callers.Go(func() {
			const want = "i-0\t10.0.0.0\tnode-i-0\n"
			if got := a.exits(0, launchLine+"--zone a"); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
	callers.Wait()
	wantSeen(t, ec2, "[running]")
}

func TestALaunchThatDoublesAnInstanceIsTakenBackAtOnce(t *testing.T) {
	a, ec2 := start(t)
	ec2.add("running")
	a.report(ready("i-0"))
	ec2.change(func(s *ec2State) { s.hidden = 1 })
	contains(t, a.exits(0, launchLine+"--json", "terminating i-1"), `"instance-id":"i-0"`)
	wantSeen(t, ec2, "[running terminated]")
}

func TestASecondInstanceThatShowsOnlyLaterIsNamed(t *testing.T) {
	a, ec2 := start(t)
	ec2.add("running")
	a.report(ready("i-1"))
	ec2.change(func(s *ec2State) { s.hidden = 2 })
	contains(t, a.exits(0, launchLine, "warning: i-0 has the same run id"), "i-1")
	wantSeen(t, ec2, "[running running]")
}

func TestAnotherCallersSecondInstanceIsOnlyNamed(t *testing.T) {
	a, ec2 := start(t)
	ec2.add("running")
	ec2.add("running")
	a.report(ready("i-0"))
	contains(t, a.exits(0, launchLine, "warning: i-1 has the same run id"), "i-0")
	wantSeen(t, ec2, "[] [running running]")
}

func TestAnotherClusterHasItsOwnRunIDs(t *testing.T) {
	a, ec2 := start(t)
	a.report(ready("i-0"))
	a.report(ready("i-1"))
	contains(t, a.exits(0, launchLine), "i-0")
	a.write("node.yaml", header+"cluster: {name: other}\nreport: [{s3: s3://boot/status}]")
	contains(t, a.exits(0, launchLine), "i-1")
	wantSeen(t, ec2, "[running running]")
}

func TestAFoundInstanceIsCalledThat(t *testing.T) {
	a, ec2 := start(t)
	ec2.add("running")
	a.report(ready("i-0"))
	a.exits(0, launchLine+"--type g5.xlarge", "found i-0", "its type is m5.large, not g5.xlarge")
}

func TestANewInstanceProfile(t *testing.T) {
	a, ec2 := start(t)
	a.report(ready("i-0"))
	ec2.change(func(s *ec2State) { s.profileIsNew = 3 })
	a.exits(0, launchLine, "retrying the launch", "iamInstanceProfile")
}

func TestAnIPv6OnlySubnet(t *testing.T) {
	a, _ := start(t)
	a.report(ready("i-0"))
	request := strings.Join(strings.Fields(a.exits(0, launchLine+"--subnet ipv6 --dry-run")), "")
	contains(t, request, `"Ipv6AddressCount":1`, `"HttpProtocolIpv6":"enabled"`)
	contains(t, a.exits(0, launchLine+"--subnet ipv6"), "i-0\t2001:db8::0\t")
}

func TestTheRegionFlagReachesTheRoleOfAProfile(t *testing.T) {
	a, ec2 := start(t)
	a.write("aws.ini", `[default]
role_arn = arn:aws:iam::123456789012:role/controller
source_profile = keys
[profile keys]
aws_access_key_id = AKIDUSER
aws_secret_access_key = secret
`)
	a.Hook("/", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		signature := r.Header.Get("Authorization")
		if !strings.Contains(signature, "/sts/") {
			contains(t, signature, "AKIDROLE/")
			ec2.ServeHTTP(w, r)
			return
		}
		contains(t, signature, "/eu-north-1/sts/")
		fmt.Fprint(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials>
			<AccessKeyId>AKIDROLE</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>
			<SessionToken>token</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
			</Credentials></AssumeRoleResult></AssumeRoleResponse>`)
	})
	a.env = []string{"NODEBOOT_CLOUD=none", "AWS_CONFIG_FILE=aws.ini", "AWS_ENDPOINT_URL_STS=" + a.S3}
	a.exits(0, launchLine+"--region eu-north-1 --dry-run")
}

func TestDryRunPrintsTheRequest(t *testing.T) {
	a, ec2 := start(t)
	out := a.exits(0, launchLine+"--dry-run --spot --max-price 0.3 --key k --subnet cheap "+
		"--security-group sg-1 --tag a=b,c --data-volume 50 --swap-volume 8 --kms-key kms --dedicated --efa")
	if !json.Valid([]byte(out)) {
		t.Errorf("got %s, want valid JSON", out)
	}
	wantSeen(t, ec2, "[] []")
	contains(t, strings.Join(strings.Fields(out), ""),
		`"HttpTokens":"required"`, `"MaxPrice":"0.3"`, `"KeyName":"k"`, `"Name":"node"`, `"Groups":["sg-1"]`,
		`"Value":"b,c"`, `"DeviceName":"/dev/sdc"`, `"Encrypted":true`, `"KmsKeyId":"kms"`,
		`"Tenancy":"dedicated"`, `"InterfaceType":"efa"`, `"SubnetId":"cheap"`)
	contains(t, a.exits(0, launchLine+"--dry-run --network-interface eni-1"), `"NetworkInterfaceId": "eni-1"`)
}

func TestTheRootVolumeHasTheImagesDeviceName(t *testing.T) {
	a, _ := start(t)
	out := a.exits(0, launchLine+"--dry-run --root-volume 80 --volume-type io2 --kms-key kms")
	contains(t, strings.Join(strings.Fields(out), ""),
		`"DeviceName":"/dev/xvda"`, `"VolumeSize":80`, `"VolumeType":"io2"`, `"Encrypted":true`, `"KmsKeyId":"kms"`)
	a.exits(2, launchLine+"--kms-key kms", "--kms-key needs")
}
