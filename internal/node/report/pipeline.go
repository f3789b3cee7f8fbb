package report

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// pipelineLog writes to a run's task log in EPAM Cloud Pipeline.
type pipelineLog struct {
	config.CloudPipeline
	env  Env
	last atomic.Pointer[string] // a log wants no heartbeats
}

// pipelineEntry has only fields that the API knows, since it rejects any other.
type pipelineEntry struct {
	RunID    uint64 `json:"runId"`
	Date     string `json:"date"`
	Status   string `json:"status"`
	Task     string `json:"taskName"`
	Text     string `json:"logText"`
	Instance string `json:"instance"`
}

func (p *pipelineLog) Send(ctx context.Context, status bootstrap.Status) error {
	run, err := strconv.ParseUint(p.RunID, 10, 63)
	if err != nil {
		return ErrNotSent // a node of a pool belongs to no run
	}
	if status.State.IsTornDown() {
		return ErrNotSent // the task is over
	}
	entry := pipelineEntry{
		RunID:    run,
		Date:     status.Updated.UTC().Format("2006-01-02 15:04:05.000"),
		Status:   "RUNNING",
		Task:     cmp.Or(p.Task, "NodeBootstrap"),
		Text:     string(status.State) + " " + status.Phase,
		Instance: status.InstanceID,
	}
	step, running := status.Current()
	switch {
	case status.WillRetry():
		entry.Text = fmt.Sprintf("%s: %s\nThe node will try again.", status.Error.Detail.Reason, status.Error.Message)
	case status.Error != nil:
		detail := status.Error.Detail
		entry.Status = "FAILURE"
		entry.Text = fmt.Sprintf("%s: %s\n%s%s", detail.Reason, status.Error.Message, detail.Error.Output(), detail.Hint)
	case status.State == bootstrap.Ready:
		entry.Status = "SUCCESS"
		entry.Text = "the node is ready"
	case running:
		entry.Text = "running " + step.ID + " " + step.Name
	}
	if last := p.last.Load(); last != nil && *last == entry.Text {
		return ErrNotSent
	}
	return p.post(ctx, entry)
}

func (p *pipelineLog) post(ctx context.Context, entry pipelineEntry) error {
	token, err := p.env.Reveal(ctx, p.Token)
	if err != nil {
		return err
	}
	body, _ := json.Marshal(entry) // strings always encode
	url := config.Text(fmt.Sprintf("%s/run/%d/log", strings.TrimSuffix(string(p.URL), "/"), entry.RunID))
	req, err := p.env.request(ctx, http.MethodPost, url, body)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	req.Header.Set("Content-Type", "application/json")
	if body, err = transport.Call(p.env.HTTP, req); err != nil {
		return err
	}
	var reply struct{ Status, Message string }
	err = json.Unmarshal(body, &reply)
	if err != nil || reply.Status == "ERROR" { // most of its errors come as HTTP 200
		message := cmp.Or(reply.Message, "the reply is not the API's")
		return &transport.StatusError{Status: http.StatusOK, Code: "ERROR", Message: message}
	}
	p.last.Store(&entry.Text)
	return nil
}

func (p *pipelineLog) Reach(ctx context.Context) error { return p.env.reach(ctx, p.URL) }
