package config

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Size is a number of bytes.
type Size int64

var sizeUnits = map[string]float64{
	"K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12,
	"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40,
}

func (s *Size) parse(text string) error {
	unit := strings.TrimLeft(text, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(text, unit), 64)
	bytes := number * sizeUnits[strings.TrimSuffix(strings.TrimSpace(unit), "B")]
	if err != nil || bytes < 1 || bytes > 1<<60 {
		return fmt.Errorf("%.60q is not a size with a unit, such as 512Mi or 2Gi", text)
	}
	*s = Size(bytes)
	return nil
}

// Amount is a size, or a share of the machine's memory.
type Amount struct {
	Size  Size    `key:"size,short" doc:"A fixed size, such as 512Mi."`
	Ratio float64 `key:"ratio" doc:"A fraction of the machine's RAM, instead of size."`
	Min   Size    `key:"min" doc:"The minimum size, with ratio."`
	Max   Size    `key:"max" doc:"The maximum size, with ratio."`
}

func (a *Amount) check(at place) {
	at.exactlyOne("size", "ratio")
	a.checkBounds(at)
}

func (a *Amount) checkBounds(at place) {
	at.only("ratio", "min", "max")
	if a.Max > 0 && a.Min > a.Max {
		at.fail("min", "is larger than max")
	}
}

// Of returns the amount on a machine with this much RAM. A ratio is rounded up to whole MiB.
func (a Amount) Of(ram Size) Size {
	if a.Ratio == 0 {
		return a.Size
	}
	const mib = 1 << 20
	wholeMiB := Size(math.Ceil(a.Ratio * float64(ram) / mib))
	size := max(wholeMiB*mib, a.Min)
	if a.Max > 0 {
		return min(size, a.Max)
	}
	return size
}
