package bootstrap

// Reason is a stable word for why a node failed. Later releases may add more.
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
	ScriptFailed           Reason = "ScriptFailed"
	ScriptTimeout          Reason = "ScriptTimeout"
	DeadlineExceeded       Reason = "DeadlineExceeded"
	TooManyRestarts        Reason = "TooManyRestarts"
	RebootRefused          Reason = "RebootRefused"
	DiskFull               Reason = "DiskFull"
	StateUnusable          Reason = "StateUnusable"
)

type explanation struct {
	reason          Reason
	meaning, remedy string
}

var explanations = []explanation{
	{
		ConfigInvalid, "A document is broken, or past a limit.",
		"Mend the config at the place named; nodeboot validate shows every finding.",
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
		DownloadDenied, "The server refused to hand out a source.",
		"Allow this machine to read the source. A signed URL may have expired.",
	},
	{
		DownloadFailed, "A source could not be fetched, retries included.",
		"Check this machine's route, DNS, proxy and trusted CAs for that server.",
	},
	{
		ChecksumMismatch, "A source does not have the sha256 that the config gives.",
		"Find out why the source changed. If that was meant, update its sha256.",
	},
	{
		ScriptFailed, "A script could not start, or did not exit with 0.",
		"Read its output with nodeboot logs, and mend the script.",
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
		TooManyRestarts, "A step was started three times and never finished.",
		"Look for what ends it: a reboot from the script, exit code 194 every time, or the OOM killer.",
	},
	{
		RebootRefused, "A step asked for a reboot where none may or can happen.",
		"Reboot only from steps that run once, on a machine that runs systemd.",
	},
	{
		DiskFull, "A write found no space.",
		"Free some space on the disk named, or launch with a larger one.",
	},
	{
		StateUnusable, "nodeboot cannot read or write its own state.",
		"Make /var/lib/nodeboot writable. If the state is damaged, remove that directory: every step then runs again.",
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
