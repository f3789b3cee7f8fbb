package lab

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"
)

func TestACommandThatIsStoppedTimesOut(t *testing.T) {
	_, err := output(100*time.Millisecond, "sh", "-c", "kill -STOP $$")
	if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "kill -STOP") {
		t.Errorf("got %v, want a timeout that names the command", err)
	}
}
