package bootstrap

import "time"

// Time is written the way ParallelCluster writes it: in UTC, to the
// millisecond, and with +00:00 where Go would put Z. Any RFC 3339 time is read.
type Time struct{ time.Time }

// Now returns the current time, as precisely as it is written.
func Now() Time { return Time{time.Now().UTC().Truncate(time.Millisecond)} }

// MarshalJSON implements json.Marshaler.
func (t Time) MarshalJSON() ([]byte, error) {
	return t.UTC().AppendFormat(nil, `"2006-01-02T15:04:05.000-07:00"`), nil
}

// UnmarshalJSON implements json.Unmarshaler. The result is in UTC, so that == holds for a time that was read back.
func (t *Time) UnmarshalJSON(data []byte) error {
	err := t.Time.UnmarshalJSON(data)
	t.Time = t.UTC()
	return err
}
