package extjson

// Spacing is where MongoDB's Java driver puts spaces in JSON.
type Spacing bool

// The two ways in which Debezium has it write.
const (
	SpaceAfterColon Spacing = false
	SpaceAfterBoth  Spacing = true
)

// AppendAsText appends a JSON string whose content is the given JSON, which
// must be this package's, with spaces added.
func AppendAsText(dst, json []byte, spacing Spacing) []byte {
	dst = append(dst, '"')
	inString := false
	for i := 0; i < len(json); i++ {
		if inString {
			run := plainRun(json[i:])
			dst, i = append(dst, json[i:i+run]...), i+run
		}
		switch c := json[i]; {
		case c == '"':
			dst, inString = append(dst, '\\', '"'), !inString
		case c == '\\':
			if dst = append(dst, '\\', '\\'); json[i+1] == '"' || json[i+1] == '\\' {
				dst, i = append(dst, '\\', json[i+1]), i+1
			}
		case c == ':', c == ',' && spacing == SpaceAfterBoth:
			dst = append(dst, c, ' ')
		default:
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}
