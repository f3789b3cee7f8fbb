package config

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// scalarParser is a type that parses and validates its own text.
type scalarParser interface{ parse(text string) error }

// setScalar parses text as the type of a field, and sets the field.
func setScalar(to reflect.Value, text string) (err error) {
	switch target := to.Addr().Interface().(type) {
	case scalarParser:
		err = target.parse(text)
	case *time.Duration:
		*target, err = parseDuration(text)
	case *bool:
		*target, err = parseBool(text)
	case *int:
		*target, err = parseCount(text)
	case *float64:
		*target, err = parseRatio(text)
	default:
		if to.Kind() != reflect.String {
			return errors.New("this release cannot decode a " + to.Type().String())
		}
		to.SetString(text)
	}
	return err
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%.60q is not a duration with a unit, such as 90s or 10m", text)
	}
	return d, nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	default:
		return false, fmt.Errorf("%.60q is not true or false", text)
	}
}

func parseCount(text string) (int, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	if strings.Trim(fraction, "0") != "" { // 1.0 is how some tools write 1
		whole = text
	}
	n, err := strconv.ParseUint(whole, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%.60q is not an integer of 0 or more", text)
	}
	return int(n), nil
}

func parseRatio(text string) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(n) || n <= 0 || n > 100 {
		return 0, fmt.Errorf("%.60q is not a ratio, such as 0.5", text)
	}
	return n, nil
}

func notA(text, what string) error { return fmt.Errorf("%.80q is not %s", text, what) }
