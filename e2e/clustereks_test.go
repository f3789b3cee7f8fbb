//go:build e2e

package e2e_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scaling "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
	"github.com/nodeboot/nodeboot/internal/shared/nodeadm"
	"github.com/nodeboot/nodeboot/internal/testing/clouds"
)

// eksProject has a pool named own, with an image and a config.
type eksProject struct {
	cloudProject
	front *clouds.EKS
	eks   *eks.Client
	ec2   *ec2.Client
}

func newEKSProject(t *testing.T, config string) eksProject {
	front := startEKS(t)
	moto := lab.AWS(t, lab.Moto)
	p := eksProject{newCloudProject(t, onEKS, front.Account), front, eks.NewFromConfig(moto), ec2.NewFromConfig(moto)}
	images, err := p.ec2.DescribeImages(t.Context(), &ec2.DescribeImagesInput{Owners: []string{"amazon"}})
	lab.Must(t, err)
	p.write("node.yaml", header+config)
	p.describe("", "name: own, type: g5.xlarge, size: 1, disk: 100Gi, labels: {pool: gpu}, taints: ['a=b:NoSchedule'], "+
		"config: node.yaml, image: "+*images.Images[0].ImageId)
	return p
}

func (p eksProject) nodegroup(name string) *types.Nodegroup {
	out, err := p.eks.DescribeNodegroup(p.t.Context(),
		&eks.DescribeNodegroupInput{ClusterName: &p.name, NodegroupName: &name})
	lab.Must(p.t, err)
	return out.Nodegroup
}

// startInstance does what EKS does and moto does not: it makes the pool's Auto Scaling group.
func (p eksProject) startInstance() (id, userData string) {
	ctx := p.t.Context()
	client := autoscaling.NewFromConfig(lab.AWS(p.t, lab.Moto))
	template := p.nodegroup("own").LaunchTemplate
	_, err := client.CreateAutoScalingGroup(ctx, &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: &p.name,
		LaunchTemplate:       &scaling.LaunchTemplateSpecification{LaunchTemplateName: template.Name},
		MinSize:              aws.Int32(1),
		MaxSize:              aws.Int32(1),
		AvailabilityZones:    []string{"us-east-1a"},
		Tags: []scaling.Tag{
			{Key: aws.String("eks:cluster-name"), Value: &p.name},
			{Key: aws.String("eks:nodegroup-name"), Value: aws.String("own")},
		},
	})
	lab.Must(p.t, err)
	groups, err := client.DescribeAutoScalingGroups(ctx,
		&autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{p.name}})
	lab.Must(p.t, err)
	versions, err := p.ec2.DescribeLaunchTemplateVersions(ctx,
		&ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateName: template.Name})
	lab.Must(p.t, err)
	data := versions.LaunchTemplateVersions[0].LaunchTemplateData
	equal(p.t, fmt.Sprint(*data.BlockDeviceMappings[0].Ebs.VolumeSize, " ", data.MetadataOptions.HttpTokens),
		"100 required")
	text, err := base64.StdEncoding.DecodeString(*data.UserData)
	lab.Must(p.t, err)
	return *groups.AutoScalingGroups[0].Instances[0].InstanceId, string(text)
}

// interruptOnceItWaits runs up until its pool is being created, which then stays so.
func (p eksProject) interruptOnceItWaits() {
	var out strings.Builder
	up := p.command("up")
	up.Stderr = &out
	p.Change(func() {
		lab.Must(p.t, up.Start())
		p.AfterCall = func() {
			if slices.Contains(p.Accepted, "create template") {
				p.Slow = 1 << 30
			}
			if slices.Contains(p.Accepted, "create pool own") {
				_ = up.Process.Signal(os.Interrupt)
			}
		}
	})
	_ = up.Wait() // its exit code is checked
	p.Change(func() { p.AfterCall = nil })
	equal(p.t, up.ProcessState.String(), "exit status 3")
	contains(p.t, out.String(), "Interrupted", "the cluster "+p.name+": ACTIVE",
		"the pool own, with 1 node of type g5.xlarge: CREATING",
		"nodebootctl cluster up cluster.yaml", "nodebootctl cluster down cluster.yaml")
}

const failingScript = "actions: {preinstall: [{name: drivers, run: 'echo no such GPU >&2; exit 9'}]}\n"

func TestUpShowsTheErrorThatAPoolsNodeReports(t *testing.T) {
	c := newController(t)
	lab.AWS(t, lab.MinIO)
	config := strings.TrimPrefix(c.config("join: {eks: {}}\n"+failingScript), header)
	p := newEKSProject(t, strings.Replace(config, "report: [", "report: [{s3: 's3://boot/pools/'}, ", 1))
	p.interruptOnceItWaits()
	id, userData := p.startInstance()
	configs, err := nodeadm.Read([]byte(userData))
	lab.Must(t, err)
	labels, _ := nodeadm.Merged(configs).Flag("node-labels")
	equal(t, fmt.Sprint(labels, nodeadm.Merged(configs).TaintsWith(nil)),
		"eks.amazonaws.com/nodegroup=own,pool=gpu[a=b:NoSchedule]")
	contains(t, userData, `"apiServerEndpoint":"`+p.Server+`"`, `"cidr":"172.20.0.0/16"`)

	lab.Boot(t, lab.Spec{InstanceID: id, UserData: userData})
	c.outcome(bootstrap.Failed)
	p.exits(1, "up", "ScriptFailed", "1 node ("+id+")", "│ no such GPU", "cluster up cluster.yaml --prune")
}

func TestUpShowsTheErrorOnANodesConsoleAndReplacesThePool(t *testing.T) {
	t.Parallel()
	p := newEKSProject(t, "join: {eks: {}}\n"+failingScript)
	p.interruptOnceItWaits()
	id, _ := p.startInstance()
	failure := bootstrap.Event{Message: "drivers exited with 9"}
	failure.Detail = bootstrap.Detail{Reason: bootstrap.ScriptFailed, Error: bootstrap.Cause{Stderr: "no such GPU"}}
	p.Change(func() {
		p.front.Consoles[id] = "[  9.1] boot\r\nnodeboot: ScriptFailed: text\r\nnodeboot: " + string(failure.Line())
	})
	p.exits(1, "up", "ScriptFailed", "1 node ("+id+")", "drivers exited with 9", "│ no such GPU")

	p.write("node.yaml", header+"join: {eks: {}}")
	p.exits(1, "up", "cannot change its launch template", "cluster up --prune deletes the pool")
	p.exits(0, "up --prune --dry-run", "the pool own, with 1 node of type g5.xlarge, which is CREATING, to create it anew")
}

func TestAPoolWithoutAnImageGetsTheOneThatSuitsItsType(t *testing.T) {
	t.Parallel()
	p := newEKSProject(t, "")
	p.describe("", "name: gpu, type: g5.xlarge, size: 0, gpus: 1",
		"name: arm, type: m7g.large, size: 1, subnets: [subnet-0c]")
	p.exits(0, "up")
	gpu, arm := p.nodegroup("gpu"), p.nodegroup("arm")
	equal(t, fmt.Sprint(gpu.AmiType, gpu.Subnets, *gpu.ScalingConfig.MaxSize),
		"AL2023_x86_64_NVIDIA[subnet-0a subnet-0b] 1")
	equal(t, fmt.Sprint(arm.AmiType, arm.Subnets), "AL2023_ARM_64_STANDARD[subnet-0c]")
}

func TestAPoolIsUpOnlyOnceItsNodesHaveReportedReady(t *testing.T) {
	t.Parallel()
	lab.AWS(t, lab.MinIO)
	p := newEKSProject(t, "join: {eks: {}}\nreport: [{s3: 's3://boot/waiting/'}]")
	p.exits(0, "up", "its nodes were not checked")
	id, _ := p.startInstance()
	lab.Shell(t, `echo 'timeouts: {cloud: 5s}' >>"$1/cluster.yaml"`, p.dir)
	p.exits(1, "up", "PoolFailed", id+" has not reported to s3://boot/waiting/")
	lab.Put(t, "waiting/"+id+".json", `{"state": "running"}`)
	p.exits(1, "up", id+" is running")
	lab.Put(t, "waiting/"+id+".json", `{"state": "ready"}`)
	p.exits(0, "up")
}

func TestWhatWouldFailAPoolIsFoundBeforeTheClusterIsCreated(t *testing.T) {
	t.Parallel()
	lab.AWS(t, lab.MinIO)
	p := newEKSProject(t, "")
	for config, words := range map[string]string{
		"evn: {}":                           `node.yaml:2:1: unknown key "evn"`,
		"join: {command: [k3s]}":            "joins with join: {eks: {}}",
		"report: [{s3: 's3://none/here/'}]": "NoSuchBucket",
	} {
		p.write("node.yaml", header+config)
		p.exits(1, "up", words)
	}
	p.describe("", "name: a, type: m5.large, size: 1, gpus: 1")
	p.exits(1, "up", "m5.large has 0 of NVIDIA's")
	p.hasChanged()
}
