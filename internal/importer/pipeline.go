package importer

import (
	"encoding/json"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/rules"
)

// pipeline takes an option that holds an aggregation. It returns a match for its $match stages, and the fields that it
// removes from the documents.
func (c *conversion) pipeline(option string) (match string, drop []string) {
	text := c.take(option)
	if text == "" {
		return "", nil
	}
	var stages []map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &stages) != nil {
		c.refuse(option, "it is not strict JSON; put its names and strings in double quotes")
		return "", nil
	}
	var matches []string
	for _, stage := range stages {
		for name, argument := range stage {
			switch {
			case name == "$match" && drop == nil:
				matches = append(matches, string(argument))
			case name == "$unset" || name == "$project":
				drop = append(drop, c.removedBy(option, name, argument)...)
			default:
				c.refuse(option, "Tailrace has nothing for its stage %s, in that place", name)
			}
		}
	}
	if len(matches) > 1 {
		return literally(`{"$and": [` + strings.Join(matches, ", ") + "]}"), drop
	}
	return literally(strings.Join(matches, "")), drop
}

// removedBy takes an $unset, or a $project that only removes.
func (c *conversion) removedBy(option, stage string, argument json.RawMessage) (drop []string) {
	var paths []string
	var projection bson.D
	if stage == "$project" && bson.UnmarshalExtJSON(argument, false, &projection) == nil {
		for _, field := range projection {
			if field.Value != int32(0) && field.Value != false {
				c.refuse(option, "its $project does more than remove fields; use keep")
				return nil
			}
			paths = append(paths, field.Key)
		}
	} else if json.Unmarshal(argument, &paths) != nil {
		paths = []string{textOf(argument)}
	}
	for _, path := range paths {
		field, inDocument := strings.CutPrefix(path, "fullDocument.")
		for _, elsewhere := range []string{"fullDocumentBeforeChange.", "updateDescription.updatedFields."} {
			if !inDocument {
				field, inDocument = strings.CutPrefix(path, elsewhere)
			}
		}
		if _, err := rules.ParsePath(field); !inDocument || err != nil {
			c.refuse(option, "it removes %s, which is no field of the documents", path)
		} else if !slices.Contains(drop, literally(field)) {
			drop = append(drop, literally(field))
		}
	}
	c.note("%s: a field that it removes is also left out of pre-images and of updateDescription", option)
	return drop
}
