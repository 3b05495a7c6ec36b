package trigger

import (
	"slices"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"
)

// Needs is what a condition reads, as dotted paths without positions in arrays. The empty path is a whole document.
type Needs struct {
	Before, After, Changed []string
	// Guarded has the paths without whose change the condition cannot hold. An update's own description then has the
	// new value.
	Guarded []string
}

// Needs looks at the expression alone.
func (c Condition) Needs() (needs Needs) {
	tree, err := parser.Parse(c.Text)
	if err != nil {
		return needs // there is no condition
	}
	needs.Guarded = guardsOf(tree.Node)
	ast.Walk(&tree.Node, lenient{})
	ast.Walk(&tree.Node, &needs)
	return needs
}

// Visit implements ast.Visitor.
func (n *Needs) Visit(node *ast.Node) {
	name, args := callOf(*node)
	paths := map[string]*[]string{"$before": &n.Before, "$after": &n.After, "changed": &n.Changed}[name]
	if path := pathOf(args); paths != nil && !slices.Contains(*paths, path) {
		*paths = append(*paths, path)
	}
}

// Unguarded returns the paths that an update's condition may read from a document that was looked up later.
func (n Needs) Unguarded() []string {
	return slices.DeleteFunc(slices.Clone(n.After), func(path string) bool {
		return slices.Contains(n.Guarded, path) || IsInID(path)
	})
}

// IsInID reports whether a path is in the _id, which every change has.
func IsInID(path string) bool { return path == "_id" || strings.HasPrefix(path, "_id.") }

func guardsOf(node ast.Node) []string {
	if both, ok := node.(*ast.BinaryNode); ok && (both.Operator == "&&" || both.Operator == "and") {
		return append(guardsOf(both.Left), guardsOf(both.Right)...)
	}
	if name, args := callOf(node); name == "changed" && pathOf(args) != "" {
		return []string{pathOf(args)}
	}
	return nil
}

func pathOf(args []ast.Node) string {
	var names []string
	for _, arg := range args {
		if name, isName := arg.(*ast.StringNode); isName {
			names = append(names, name.Value)
		}
	}
	return strings.Join(names, ".")
}
