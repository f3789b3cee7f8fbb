package join

import (
	"testing"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/nodeadm"
)

func TestWhatIsLaidOverTheOtherNodeConfigs(t *testing.T) {
	cpu := config.Reserved{Kube: config.Reservation{CPU: "300m"}}
	for name, tc := range map[string]struct {
		theirs   string
		name     string
		reserved config.Reserved
		kubelet  config.KubeletConfig
		want     string
	}{
		"nothing to say":         {want: `{"kubelet":{}}`},
		"named by id":            {name: "i-1", want: `{"featureGates":{"InstanceIdNodeName":true},"kubelet":{}}`},
		"their gate is the same": {theirs: "featureGates: {InstanceIdNodeName: true}", name: "i-1", want: `{"kubelet":{}}`},
		"a reservation":          {reserved: cpu, want: `{"kubelet":{"config":{"kubeReserved":{"cpu":"300m"}}}}`},
		"settings of the kubelet": {
			kubelet:  `{"maxPods":58}`,
			reserved: cpu,
			want:     `{"kubelet":{"config":{"kubeReserved":{"cpu":"300m"},"maxPods":58}}}`,
		},
		"a reservation beside their flag": {
			theirs:   "kubelet: {flags: [--kube-reserved=memory=1Gi]}",
			reserved: cpu,
			want:     `{"kubelet":{"config":{"kubeReserved":{"cpu":"300m"}},"flags":["--kube-reserved=cpu=300m"]}}`,
		},
	} {
		theirs, err := nodeadm.Read([]byte("apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {" + tc.theirs + "}"))
		if err != nil {
			t.Fatal(err)
		}
		j := Joiner{Join: config.Join{EKS: new(config.EKS), Reserved: tc.reserved}, Name: tc.name, InstanceID: "i-1"}
		j.Kubelet.Config = tc.kubelet
		want := `{"apiVersion":"node.eks.aws/v1alpha1","kind":"NodeConfig","spec":` + tc.want + "}\n"
		if got := string(newNodeConfig(j, theirs).encode()); got != want {
			t.Errorf("%s: got %swant %s", name, got, want)
		}
	}
}
