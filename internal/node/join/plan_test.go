package join

import "testing"

func TestPlanJoin(t *testing.T) {
	cutOff := func(a answer) evidence {
		return evidence{marked: true, thisInstance: true, credentials: true, answer: a}
	}
	for name, tc := range map[string]struct {
		evidence evidence
		want     action
	}{
		"a new machine":          {evidence{}, joinNow},
		"somebody else's join":   {evidence{credentials: true}, useForeign},
		"our finished join":      {evidence{marked: true, thisInstance: true, finished: true, credentials: true}, useOurs},
		"ours, credentials gone": {evidence{marked: true, thisInstance: true, finished: true}, discardThenJoin},
		"ours, on a blank disk": {
			evidence{marked: true, thisInstance: true, finished: true, credentials: true, kubeletFilesLost: true},
			tryTokenFirst,
		},
		"somebody else's, on a blank disk": {evidence{credentials: true, kubeletFilesLost: true}, useForeign},
		"another instance's":               {evidence{marked: true, finished: true, credentials: true}, discardThenJoin},
		"cut off before the files":         {evidence{marked: true, thisInstance: true}, discardThenJoin},
		"cut off, not yet tried":           {cutOff(notAsked), askAPIServer},
		"cut off, accepted":                {cutOff(accepted), finishOurs},
		"cut off, refused":                 {cutOff(refused), discardThenJoin},
		"cut off, server is down":          {cutOff(noAnswer), keepAndFail},
	} {
		if got := planJoin(tc.evidence); got != tc.want {
			t.Errorf("%s: got action %d, want %d", name, got, tc.want)
		}
	}
}
