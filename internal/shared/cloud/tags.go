package cloud

import (
	"context"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	// unreachableTimeout is short, since a subnet may have no route to EC2's API.
	unreachableTimeout = 10 * time.Second
	// describedFor is how long the answer is used, since a config is read several times in a row.
	describedFor = time.Minute
)

// Tag reads one tag. For one that is not there, or that cannot be seen, its error wraps ErrAbsent.
func (m *Machine) Tag(ctx context.Context, key string) (string, error) {
	value, err := retry.Value(ctx, retry.DefaultTimeout, func() (string, error) { return m.provider.tag(ctx, key) })
	if !absent(err) {
		return value, m.unavailable("the tag "+key, err)
	}
	if m.Kind != AWS {
		return "", ErrAbsent
	}
	_, err = retry.Value(ctx, retry.DefaultTimeout, func() (string, error) {
		return ec2{m.imds}.item(ctx, "tags/instance")
	})
	switch {
	case err == nil:
		return "", ErrAbsent
	case !absent(err):
		return "", m.unavailable("the tag "+key, err)
	}
	return m.describedTag(ctx, key)
}

// HiddenTagsError says that EC2's metadata shows no tags, and why its API did not either.
type HiddenTagsError struct{ Cause error }

func (e HiddenTagsError) Error() string {
	return fmt.Sprintf("its metadata shows no tags, and ec2:DescribeTags failed: %v", e.Cause)
}

// Is makes a tag that cannot be seen one that is absent.
func (HiddenTagsError) Is(target error) bool { return target == ErrAbsent }

// describedTags is the last answer of EC2's API.
type describedTags struct {
	tags map[string]string
	err  error
	at   time.Time
}

func (m *Machine) describedTag(ctx context.Context, key string) (string, error) {
	m.describedMu.Lock()
	defer m.describedMu.Unlock()
	if m.described == nil || time.Since(m.described.at) > describedFor {
		tags, err := m.describeTags(ctx)
		if ctx.Err() != nil && retry.Status(err) == 0 {
			return "", m.unavailable("the tag "+key, context.Cause(ctx))
		}
		m.described = &describedTags{tags: tags, err: err, at: time.Now()}
	}
	if m.described.err != nil {
		return "", HiddenTagsError{m.described.err}
	}
	value, found := m.described.tags[key]
	if !found {
		return "", ErrAbsent
	}
	return value, nil
}

func (m *Machine) describeTags(ctx context.Context) (map[string]string, error) {
	facts, err := m.Facts(ctx)
	if err != nil {
		return nil, err
	}
	query := url.Values{
		"Action":           {"DescribeTags"},
		"Version":          {"2016-11-15"},
		"Filter.1.Name":    {"resource-id"},
		"Filter.1.Value.1": {facts.ID},
	}
	call := awsCall{
		service: "ec2",
		host:    "ec2",
		region:  facts.Region,
		header:  http.Header{"Content-Type": {"application/x-www-form-urlencoded"}},
		body:    []byte(query.Encode()),
	}
	began := time.Now()
	body, err := retry.Value(ctx, retry.DefaultTimeout, func() ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, unreachableTimeout)
		defer cancel()
		body, err := m.callAWS(ctx, call)
		if retry.Status(err) == 0 && time.Since(began) >= unreachableTimeout {
			err = retry.Permanent(err)
		}
		return body, err
	})
	if err != nil {
		return nil, err
	}
	var reply struct {
		Tags []struct {
			Key   string `xml:"key"`
			Value string `xml:"value"`
		} `xml:"tagSet>item"`
	}
	if err := xml.Unmarshal(body, &reply); err != nil {
		return nil, err
	}
	tags := map[string]string{}
	for _, tag := range reply.Tags {
		tags[tag.Key] = tag.Value
	}
	return tags, nil
}
