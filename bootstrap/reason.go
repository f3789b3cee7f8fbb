package bootstrap

// Reason is a stable code for why a node, or a command for a cluster, failed. Later releases may add more.
type Reason string

// The reasons. Meaning and Remedy explain each.
const (
	ConfigInvalid          Reason = "ConfigInvalid"
	MetadataUnavailable    Reason = "MetadataUnavailable"
	CredentialsUnavailable Reason = "CredentialsUnavailable"
	DownloadNotFound       Reason = "DownloadNotFound"
	DownloadDenied         Reason = "DownloadDenied"
	DownloadFailed         Reason = "DownloadFailed"
	ChecksumMismatch       Reason = "ChecksumMismatch"
	Untrusted              Reason = "Untrusted"
	ScriptFailed           Reason = "ScriptFailed"
	ScriptTimeout          Reason = "ScriptTimeout"
	DeadlineExceeded       Reason = "DeadlineExceeded"
	TooManyRestarts        Reason = "TooManyRestarts"
	UpdateInterrupted      Reason = "UpdateInterrupted"
	RebootRefused          Reason = "RebootRefused"
	DiskFull               Reason = "DiskFull"
	StateUnusable          Reason = "StateUnusable"
	HostSetupFailed        Reason = "HostSetupFailed"
	UnitFailed             Reason = "UnitFailed"
	SecretUnavailable      Reason = "SecretUnavailable"
	APIServerNotResolved   Reason = "ApiServerNotResolved"
	APIServerUnreachable   Reason = "ApiServerUnreachable"
	ClusterCAMismatch      Reason = "ClusterCAMismatch"
	ClockSkew              Reason = "ClockSkew"
	JoinRejected           Reason = "JoinRejected"
	JoinFailed             Reason = "JoinFailed"
	KubeletCrashing        Reason = "KubeletCrashing"
	KubernetesDenied       Reason = "KubernetesDenied"
	NodeNotReady           Reason = "NodeNotReady"
	ImagePullFailure       Reason = "ImagePullFailure"
	ClusterUnavailable     Reason = "ClusterUnavailable"
	ManifestInvalid        Reason = "ManifestInvalid"
	WorkloadFailed         Reason = "WorkloadFailed"
	CheckFailed            Reason = "CheckFailed"
	CloudDenied            Reason = "CloudDenied"
	CloudRefused           Reason = "CloudRefused"
	CloudUnreachable       Reason = "CloudUnreachable"
	QuotaExceeded          Reason = "QuotaExceeded"
	PoolFailed             Reason = "PoolFailed"
	NotManaged             Reason = "NotManaged"
	DeletionBlocked        Reason = "DeletionBlocked"
)

// IsTransient reports whether the reason is an outage or an interruption, and so says nothing of the config.
func (r Reason) IsTransient() bool {
	return r == DownloadFailed || r == UpdateInterrupted || r == MetadataUnavailable || r == CredentialsUnavailable
}

type explanation struct {
	reason          Reason
	meaning, remedy string
}

var explanations = []explanation{
	{
		ConfigInvalid, "A document is invalid, or exceeds a limit.",
		"Fix the config at the line shown; nodeboot validate shows every finding.",
	},
	{
		MetadataUnavailable, "The cloud's metadata service did not answer.",
		"Check that the metadata service is enabled for this machine and that no firewall blocks it.",
	},
	{
		CredentialsUnavailable, "The machine has no usable credentials.",
		"Give the machine an identity, such as an instance profile, or set credentials in the environment.",
	},
	{
		DownloadNotFound, "A source does not exist.",
		"Check the spelling of the source, and that it was uploaded.",
	},
	{
		DownloadDenied, "The server denied access to a source.",
		"Allow this machine to read the source. A signed URL may have expired.",
	},
	{
		DownloadFailed, "A source could not be downloaded, even after retries.",
		"Check this machine's route, DNS, proxy and trusted CAs for that server.",
	},
	{
		ChecksumMismatch, "A source does not have the sha256 that the config gives.",
		"Find out why the source changed. If the change was intended, update its sha256.",
	},
	{
		Untrusted, "The image's policy refuses a document or a source, or is itself damaged.",
		"Find out who changed it. If the change was intended, run nodebootctl lock and sign, and upload the result.",
	},
	{
		ScriptFailed, "A script could not start, or did not exit with 0.",
		"Read its output with nodeboot logs, and fix the script.",
	},
	{
		ScriptTimeout, "A script ran for longer than its timeout.",
		"See in nodeboot logs where it hung, or raise the step's timeout.",
	},
	{
		DeadlineExceeded, "The whole bootstrap ran for longer than the config's timeout.",
		"See in nodeboot status which step took the time, or raise the config's timeout.",
	},
	{
		TooManyRestarts, "A step or an update was started three times and never finished.",
		"Look for what interrupts it: a reboot from the script, exit code 194 every time, or the OOM killer.",
	},
	{
		UpdateInterrupted, "An update was cut off by a kill, a reboot or a power cut.",
		"If updates are enabled, the timer tries again.",
	},
	{
		RebootRefused, "A step asked for a reboot where that is not allowed or not possible.",
		"Reboot only from steps that run once, on a machine that runs systemd.",
	},
	{
		DiskFull, "A write failed because a disk is full.",
		"Free some space on the disk shown, or launch with a larger one.",
	},
	{
		StateUnusable, "nodeboot cannot read or write its own state.",
		"Make /var/lib/nodeboot writable. If the state is damaged, remove that directory: every step then runs again.",
	},
	{
		HostSetupFailed, "A disk, swap, a file or a network setting could not be set up.",
		"Check that this machine has the disks, users and programs that the config expects.",
	},
	{
		UnitFailed, "A systemd unit could not be enabled or started.",
		"Check that the image has the unit, and read its journal with journalctl -u.",
	},
	{
		SecretUnavailable, "A secret could not be read from its store.",
		"Check its name and region, and that the machine may read and decrypt it.",
	},
	{
		APIServerNotResolved, "The name of the API server does not resolve.",
		"Check the endpoint's spelling, and this machine's DNS. A private endpoint resolves only inside its network.",
	},
	{
		APIServerUnreachable, "The API server does not answer.",
		"Check that it runs, and the routes, security groups and proxy settings on the way to it.",
	},
	{
		ClusterCAMismatch, "The API server is not the one that the config pins.",
		"Check the endpoint, and take caCertHashes from: kubeadm token create --print-join-command",
	},
	{
		ClockSkew, "This machine's clock is too far from the cluster's for certificates to work.",
		"Set the clock before nodeboot runs: check chrony or systemd-timesyncd, and their servers.",
	},
	{
		JoinRejected, "The cluster does not accept the token.",
		"Create a new token with kubeadm token create: tokens expire after a day by default.",
	},
	{
		JoinFailed, "The join failed, or no Node was registered.",
		"Read its output with nodeboot logs join, and the kubelet's with journalctl -u kubelet.",
	},
	{
		KubeletCrashing, "The kubelet exits soon after each start.",
		"Fix the cause that the message quotes; journalctl -u kubelet has the rest.",
	},
	{
		KubernetesDenied, "The API server rejects these credentials, or denies them a permission.",
		"Grant the permissions that the message names to this identity.",
	},
	{
		NodeNotReady, "The Node, or one of its pods in kube-system, did not become ready.",
		"See kubectl describe node. Most often the network plugin does not run there.",
	},
	{
		ImagePullFailure, "A container image keeps failing to pull.",
		"Check the image's name and tag, and this node's route to the registry and credentials for it.",
	},
	{
		ClusterUnavailable, "A managed cluster cannot be found, may not be read, or is not running.",
		"Check its name, location and status at the cloud provider, and that the machine's identity may read it.",
	},
	{
		ManifestInvalid, "A manifest does not parse, or the API server rejects one of its objects.",
		"Fix the manifest; kubectl apply --server-side --dry-run=server shows the same error.",
	},
	{
		WorkloadFailed, "An object that a manifest created did not become ready.",
		"Fix the cause that the message gives; kubectl describe on its pods has the rest.",
	},
	{
		CheckFailed, "A check of the ready phase did not pass.",
		"Find out why the check does not pass, or raise ready.timeout.",
	},
	{
		CloudDenied, "The cloud denies nodebootctl cluster a call.",
		"Grant the permission that the message names, or use other credentials.",
	},
	{
		CloudRefused, "The cloud does not accept what a cluster file asks for.",
		"Fix in the cluster file what the message names.",
	},
	{
		CloudUnreachable, "The cloud's API does not answer nodebootctl cluster, or keeps throttling it.",
		"Check this machine's route, DNS and proxy, and run the command again.",
	},
	{
		QuotaExceeded, "A cluster or a pool needs more than the account's quota allows.",
		"Have the quota that the message names raised, or ask for less.",
	},
	{
		PoolFailed, "The cloud reports a pool as failed or degraded, or the pool did not reach its size.",
		"Fix the cause that the message gives.",
	},
	{
		NotManaged, "A command would have to change or delete what up has not made.",
		"Check the names in the cluster file. To use a cluster that exists, set attach: true.",
	},
	{
		DeletionBlocked, "An object is being deleted, and does not go.",
		"Check that the controller of each finalizer runs, and then run the command again.",
	},
}

// Reasons lists every reason that this release knows.
func Reasons() []Reason {
	reasons := make([]Reason, len(explanations))
	for i, e := range explanations {
		reasons[i] = e.reason
	}
	return reasons
}

// Meaning says what happened. It is empty for an unknown reason.
func (r Reason) Meaning() string { return r.explain().meaning }

// Remedy says what to do. It is empty for an unknown reason.
func (r Reason) Remedy() string { return r.explain().remedy }

func (r Reason) explain() explanation {
	for _, e := range explanations {
		if e.reason == r {
			return e
		}
	}
	return explanation{}
}
