package nats

import (
	"strings"
	"testing"
)

func TestVersionsAreCompared(t *testing.T) {
	if AtLeast("2.11.9", 2, 12) || AtLeast("", 2, 10) || !AtLeast("2.12.0-RC.1", 2, 12) || !AtLeast("3.0.0", 2, 14) {
		t.Error("a version is on the wrong side")
	}
}

func TestAnOldServerIsNotGivenAStarBesideAName(t *testing.T) {
	for filters, want := range map[string]bool{
		"cdc.*.*.insert cdc.*.*.delete":       true,
		"cdc.shop.*.* cdc._tailrace.*":        true,
		"cdc.shop.orders.* cdc.crm.*.*":       true,
		"cdc.*.*.* cdc._tailrace.*":           false,
		"cdc.shop.orders.* cdc.*.customers.*": false,
	} {
		subjects := strings.Fields(filters)
		if CanFilter("2.12.3", subjects) != want || !CanFilter("2.12.4", subjects) {
			t.Errorf("%s: want %t", filters, want)
		}
	}
}
