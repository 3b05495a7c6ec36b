package extjson_test

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/extjson"
	"tailrace/test/testenv"
)

func TestPlainGivesATypeOneFormWhateverItsValue(t *testing.T) {
	for _, c := range [][2]string{
		{`{'$date': '2026-01-31T09:00:00Z'}`, `'2026-01-31T09:00:00.000Z'`},
		{`{'$date': {'$numberLong': '-1'}}`, `'1969-12-31T23:59:59.999Z'`},
		{`{'$date': {'$numberLong': '253402300800000'}}`, `'+010000-01-01T00:00:00.000Z'`},
		{`{'$date': {'$numberLong': '-62198755200000'}}`, `'-000001-01-01T00:00:00.000Z'`},
		{`{'$numberLong': '9223372036854775807'}`, `9223372036854775807`},
		{`{'$numberDouble': '2'}`, `2.0`},
		{`[{'$numberDouble': 'NaN'}, {'$numberDouble': '-Infinity'}]`, `[null,null]`},
		{`[{'$numberDecimal': '1.50'}, {'$numberDecimal': 'NaN'}]`, `['1.50','NaN']`},
		{`{'$oid': '0123456789abcdef01234567'}`, `'0123456789abcdef01234567'`},
		{`{'$uuid': '01234567-89ab-cdef-0123-456789abcdef'}`, `'01234567-89ab-cdef-0123-456789abcdef'`},
		{`{'$binary': {'base64': 'AQI=', 'subType': '02'}}`, `'AQI='`},
		{`{'$timestamp': {'t': 4000000000, 'i': 2}}`, `{'t':4000000000,'i':2}`},
		{`{'$regularExpression': {'pattern': 'a', 'options': 'i'}}`, `{'pattern':'a','options':'i'}`},
		{`[{'$code': 'f'}, {'$symbol': 's'}, {'$code': 'f', '$scope': {'a': 1}}]`,
			`['f','s',{'code':'f','scope':{'a':1}}]`},
		{`[{'$minKey': 1}, {'$maxKey': 1}, {'$undefined': true}]`, `['MinKey','MaxKey',null]`},
	} {
		value, want := c[0], c[1]
		quoted := strings.NewReplacer("'", `"`).Replace
		var document bson.Raw
		testenv.Must(t, bson.UnmarshalExtJSON([]byte(quoted(`{'a': `+value+`, 'z': 1}`)), false, &document))
		got, err := extjson.AppendDocument(nil, document, extjson.Plain)
		if want := quoted(`{'a':` + want + `,'z':1}`); err != nil || string(got) != want {
			t.Errorf("%s: got %s (%v), want %s", value, got, err, want)
		}
	}
}
