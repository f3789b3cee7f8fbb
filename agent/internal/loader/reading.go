package loader

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/nodeadm"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// localTimeout bounds the read of a file in config.d, which comes before any timeout is known.
const localTimeout = 10 * time.Second

// reading is one pass over the sources. It goes on after an error, so that any reporter is still found.
type reading struct {
	loader   *Loader
	request  Request
	instance *config.Instance
	// directOnly ignores the network of the config, whose password and CAs would have to be fetched.
	directOnly bool
	// followsIncludeLists has the URLs of cloud-init's #include read.
	followsIncludeLists bool

	// docs are the top-level documents.
	docs []config.Document
	// inputs are what they were found in.
	inputs  []nodeadm.Input
	ignored []string
	errs    []error

	fetched map[string]fetch.Document
	trust   map[string][]string
	clients map[string]Clients
}

func (l *Loader) newReading(ctx context.Context, request Request) *reading {
	r := &reading{
		loader:   l,
		request:  request,
		instance: l.instance(ctx),
		fetched:  map[string]fetch.Document{},
		trust:    map[string][]string{},
		clients:  map[string]Clients{},
	}
	maps.Copy(r.trust, request.Trust)
	return r
}

// origin is where an input comes from.
type origin int

const (
	fromConfigDir origin = iota
	fromPipe
	fromUserData
	fromCustomData
	fromSource
)

// input is one piece of outside text.
type input struct {
	from origin
	// name is for messages, and location is what relative sources in it resolve against.
	name     string
	location config.Text
	// data is set for a pipe.
	data []byte
	// request and fetcher are set for a source.
	request fetch.Request
	fetcher Fetcher
}

// read is the one way in which the text of a config enters. Nothing is parsed before it returns.
func (r *reading) read(ctx context.Context, in input) (data []byte, err error) {
	node := r.loader.node
	switch in.from {
	case fromConfigDir:
		ctx, cancel := context.WithTimeoutCause(ctx, localTimeout, errors.New(in.name+" could not be read in time"))
		defer cancel()
		data, err = blocking.Call(ctx, blocking.Moment, func() ([]byte, error) { return node.Disk.Read(in.name) })
	case fromPipe:
		data = in.data
	case fromUserData:
		data, err = node.Metadata.UserData(ctx)
	case fromCustomData:
		data, err = node.Metadata.CustomData(ctx)
	case fromSource:
		data, err = r.fetch(ctx, in.fetcher, in.request)
	}
	if err == nil {
		node.Log.Debug(fmt.Sprintf("read %d bytes from %s", len(data), in.name))
	}
	return data, err
}

// fetch makes a conditional request where an earlier version is known.
func (r *reading) fetch(ctx context.Context, fetcher Fetcher, request fetch.Request) ([]byte, error) {
	key := fmt.Sprintf("%x", sha256.Sum256([]byte(request.Source))) // the URL may hold a secret
	known := r.request.Remote[key]
	doc, err := blocking.Call(ctx, time.Second, func() (fetch.Document, error) {
		return fetcher.Document(ctx, request, config.MaxUserData, known)
	})
	if doc.ETag != "" || doc.Modified != "" {
		r.fetched[key] = doc
	}
	return doc.Body, err
}

// add reads an input, and keeps its documents as the next layers.
func (r *reading) add(ctx context.Context, in input) {
	data, err := r.read(ctx, in)
	if err != nil {
		r.errs = append(r.errs, err)
		return
	}
	r.inputs = append(r.inputs, nodeadm.Input{Name: in.name, Data: data})
	docs, others, err := config.Split(in.name, in.location, data)
	if len(docs) == 0 && err == nil && in.from != fromConfigDir && r.followsIncludeLists {
		docs, err = r.behindIncludeLists(ctx, in.name, data)
		if len(docs) > 0 {
			others = nil // the list has been of use
		}
	}
	r.docs = append(r.docs, docs...)
	switch {
	case len(docs) == 0 && len(others) > 0 && in.from == fromConfigDir: // there it can only have been meant for us
		err = config.Findings{{File: in.name, Message: "it holds no document for nodeboot, but " + others[0]}}
	case len(others) > 0:
		r.ignored = append(r.ignored, in.name+" holds "+strings.Join(others, ", "))
	case len(docs) == 0 && err == nil:
		r.ignored = append(r.ignored, in.name+" is empty")
	}
	if err != nil {
		r.errs = append(r.errs, err)
	}
}

// addUserData turns to Azure's custom data if the user data has nothing for nodeboot. The two are never merged:
// without custom data, cloud-init keeps a copy of the user data in its place, which goes stale.
func (r *reading) addUserData(ctx context.Context) {
	before := len(r.docs) + len(r.errs)
	r.add(ctx, input{name: "user-data", from: fromUserData})
	if r.loader.node.Cloud == cloud.Azure && len(r.docs)+len(r.errs) == before {
		r.add(ctx, input{name: "custom-data", from: fromCustomData})
	}
}

func (r *reading) addConfigDir(ctx context.Context) {
	dir := r.loader.node.Root.Path(layout.ConfigDir)
	names, err := r.loader.node.Disk.List(dir)
	if err != nil {
		r.errs = append(r.errs, err)
	}
	for _, name := range names {
		path := filepath.Join(dir, name)
		if strings.HasPrefix(name, ".") || !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)) {
			r.ignored = append(r.ignored, path+" is not named *.yaml")
			continue
		}
		r.add(ctx, input{from: fromConfigDir, name: path, location: config.Text(path)})
	}
}

func (r *reading) addSource(ctx context.Context, source state.Source) {
	if source.Piped {
		r.add(ctx, input{from: fromPipe, name: "stdin", location: config.Text(source.Location), data: source.Data})
		return
	}
	r.add(ctx, r.sourceInput(ctx, source.Location))
}

// sourceInput has a remote source fetched over the network that the layers before it describe.
func (r *reading) sourceInput(ctx context.Context, location string) input {
	r.loader.node.Redactor.AddURL(location)
	fetcher := r.loader.node.Connect(Route{}).Fetcher
	if !config.Text(location).IsLocal() {
		known, _ := config.Merge(r.docs, r.instance) // Load reports what is wrong with the config and its network
		snapshot, _ := r.connect(ctx, known)
		fetcher = snapshot.Fetcher
	}
	return input{
		from:     fromSource,
		name:     redact.URL(location),
		location: config.Text(location),
		request:  fetch.Request{Source: location},
		fetcher:  fetcher,
	}
}

func (r *reading) fetchInclude(ctx context.Context, known *config.Config, include config.Source) ([]byte, error) {
	// Another layer may yet supply what the network lacks, so its error counts only if the fetch fails.
	snapshot, offline := r.connect(ctx, known)
	request, err := snapshot.Request(ctx, include)
	if err != nil {
		return nil, err
	}
	name := redact.URL(include.Source.String())
	data, err := r.read(ctx, input{from: fromSource, name: name, request: request, fetcher: snapshot.Fetcher})
	if err != nil && offline == nil && fetch.IsNotFound(err) {
		return nil, config.NotFound(err)
	}
	if err != nil {
		return nil, cmp.Or(offline, err)
	}
	return data, nil
}
