package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhatTriggersAndRealtimeCannotWorkWith(t *testing.T) {
	const (
		trigger  = "\n[[trigger]]\nname = 'paid'\ncollection = 'shop.orders'\n"
		onUpdate = trigger + "on = ['update']\n"
		realtime = "\n[realtime]\ncollections = ['shop.orders']\n"
		scoped   = realtime + "required_scope = ['tenant']\n"
		images   = "full_document_before_change = 'whenAvailable'\n"
		revoke   = realtime + "required_scope = []\n[[realtime.revoke]]\ncollection = 'shop.orders'\nclaim = 'sub'\n"
	)
	// Each file goes on from the entry of shop.orders.
	for _, c := range []struct{ file, unworkable, warning string }{
		{file: onUpdate + `when = 'changed("status") && after.status == "paid"'`},
		{file: onUpdate + `when = 'after.status == "paid"'`, warning: "from a later version"},
		{file: "full_document = 'whenAvailable'" + onUpdate + `when = 'after.status == "paid"'`},
		{
			file:       "full_document = 'off'" + onUpdate + `when = 'after.status == "paid"'`,
			unworkable: "only if it wrote that",
		},
		{file: onUpdate + `when = 'before.status == "new"'`, unworkable: "full_document_before_change"},
		{file: images + onUpdate + `when = 'before.status == "new"'`},
		{file: trigger + `when = 'changed("status")'`, unworkable: `on ["replace" "delete"]`},
		{file: onUpdate + `when = 'changed("a.b")'`, warning: `all that is around "a.b"`},
		{file: onUpdate + `when = 'changed(status)'`, unworkable: `write changed("status")`},
		{file: trigger + `when = 'op in ["insert", "updated"]'`, unworkable: `"updated", which is no operation`},
		{file: trigger + "url = 'example.com'", unworkable: "trigger[1].url"},
		{file: trigger + "secret = 'short'", unworkable: "trigger[1].secret"},
		{file: trigger + "url = '${ONLY_THE_TRIGGERS_HAVE_IT}'"},
		{file: images + scoped + "origins = ['app.example.com']", unworkable: "realtime.origins"},
		{file: onUpdate + "enabled = false\nwhen = 'before.a'"},
		{file: strings.Replace(trigger, "orders", "ordres", 1), unworkable: `"shop.ordres" is not watched`},
		{file: strings.Replace(trigger, "orders", "*", 1)},
		{file: "operations = ['insert']" + onUpdate, unworkable: "publishes none"},
		{
			file:       "drop = ['card']" + trigger + "on = ['insert']\nwhen = 'after.card.brand == 1'",
			unworkable: "it is dropped",
		},
		{file: "mask = ['pin']" + onUpdate + `when = 'changed("pin")'`},
		{file: "drop = ['pin']" + onUpdate + `when = 'changed("pin")'`, unworkable: "cannot be seen"},
		{file: "keep = ['items.qty', '_chain']" + trigger + "on = ['insert']\nwhen = 'any(after.items, .qty > 1)'"},
		{file: "keep = ['status']" + trigger, unworkable: `does not get "_chain"`},
		{file: "keep = ['status']" + trigger + "[triggers]\ndepth_field = ''"},
		{
			file:       "[[collection]]\nname = 'a.b'\n[[sink.nats.collection]]\nname = 'a.b'" + trigger,
			unworkable: "gets nothing of",
		},

		{file: images + scoped},
		{file: scoped, unworkable: "does not show whose document"},
		{file: realtime + "required_scope = []"},
		{file: images + realtime, warning: "required_scope is not set"},
		{file: images + "mask = ['tenant']" + scoped, unworkable: "no client would get anything"},
		{file: revoke},
		{
			file:       strings.Replace(revoke, "collection = 'shop.orders'", "collection = 'auth.sessions'", 1),
			unworkable: "is not watched",
		},
		{
			file:       "operations = ['insert']" + revoke,
			unworkable: "no change that would revoke",
			warning:    "publishes no deletes",
		},
		{file: revoke + "field = 'user'", unworkable: `does not show its "user"`},
		{file: images + revoke + "field = 'user'"},
		{file: images + "drop = ['user']" + revoke + "field = 'user'", unworkable: "no claim would match"},
	} {
		cfg := load(t, minimal+c.file)
		for want, got := range map[*string][]string{&c.unworkable: cfg.Unworkable, &c.warning: cfg.Warnings} {
			if all := strings.Join(got, "\n"); (all == "") != (*want == "") || !strings.Contains(all, *want) {
				t.Errorf("%s\ngot %q, want %q", c.file, got, *want)
			}
		}
	}
}

func TestRealtimeRefusesToStartOnlyWhereItsFileShowsAFault(t *testing.T) {
	const realtime = `
sink.nats.url = "nats://localhost"
[realtime]
collections = ["shop.orders"]
secret = "a secret of thirty-two bytes, or more"
[[realtime.revoke]]
collection = "auth.sessions"
claim = "sid"
`
	const sessions = "[[collection]]\nname = 'auth.sessions'\n"
	for rules, refusal := range map[string]string{
		"":                                     "",
		sessions + "hash = ['email']":          "",
		sessions + "hash = ['_id']":            "give realtime the redaction.key",
		"[[collection]]\nname = 'shop.orders'": "is not watched",
	} {
		_, err := Load(Inputs{File: write(t, realtime+rules), Need: NeedRealtime})
		if (err == nil) != (refusal == "") || !strings.Contains(fmt.Sprint(err), refusal) {
			t.Errorf("%s: got %v", rules, err)
		}
	}
}
