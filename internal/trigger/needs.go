package trigger

import (
	"slices"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"

	"tailrace/internal/rules"
)

// Needs is what a condition reads, as dotted paths without positions in arrays. The empty path is a whole document.
type Needs struct {
	Before, After, Changed []string
	// Guarded has the paths without whose change the condition cannot hold. An update's own description then has the
	// new value, unless that is an array or a document, of which it may have only a part.
	Guarded []string
	// containers has the paths of After that are read as an array or a document.
	containers []string
	// Ops has the texts with which op is compared, and Unquoted the names that changed is given without quotes.
	Ops, Unquoted []string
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
	if name == "changed" && len(args) == 1 {
		if bare, isName := args[0].(*ast.IdentifierNode); isName && bare.Value != "op" {
			n.Unquoted = append(n.Unquoted, bare.Value)
		}
	}
	n.Ops = append(n.Ops, opsIn(*node)...)
	for _, container := range containersIn(*node) {
		if name, args := callOf(container); name == "$after" {
			n.containers = append(n.containers, pathOf(args))
		}
	}
}

// opsIn returns the texts with which a node compares op.
func opsIn(node ast.Node) (texts []string) {
	comparison, ok := node.(*ast.BinaryNode)
	if !ok || !slices.Contains([]string{"==", "!=", "in"}, comparison.Operator) {
		return nil
	}
	if name, isName := comparison.Left.(*ast.IdentifierNode); !isName || name.Value != "op" {
		return nil
	}
	others := []ast.Node{comparison.Right}
	if list, isList := comparison.Right.(*ast.ArrayNode); isList {
		others = list.Nodes
	}
	for _, other := range others {
		if text, isText := other.(*ast.StringNode); isText {
			texts = append(texts, text.Value)
		}
	}
	return texts
}

// scalarFunctions are those of the language that take no array or document.
var scalarFunctions = []string{
	"abs", "ceil", "date", "float", "floor", "hasPrefix", "hasSuffix", "int",
	"lower", "round", "split", "trim", "upper",
}

// containersIn returns the operands that a node may read as an array or a document.
func containersIn(node ast.Node) []ast.Node {
	switch n := node.(type) {
	case *ast.BuiltinNode:
		if !slices.Contains(scalarFunctions, n.Name) {
			return n.Arguments
		}
	case *ast.SliceNode:
		return []ast.Node{n.Node}
	case *ast.BinaryNode:
		if n.Operator == "in" {
			return []ast.Node{n.Right}
		}
		switch n.Right.(type) {
		case *ast.ArrayNode, *ast.MapNode:
			return []ast.Node{n.Left}
		}
	case *ast.CallNode:
		isPosition := func(arg ast.Node) bool {
			_, is := arg.(*ast.IntegerNode)
			return is
		}
		name, args := callOf(n)
		if name == "$member" {
			return args
		}
		if slices.ContainsFunc(args, isPosition) {
			return []ast.Node{n}
		}
	}
	return nil
}

// Unguarded returns the paths that an update's condition may read from a document that was looked up later.
func (n Needs) Unguarded() []string {
	return slices.DeleteFunc(slices.Clone(n.After), func(path string) bool {
		return slices.Contains(n.Guarded, path) && !slices.Contains(n.containers, path) || rules.IsInID(path)
	})
}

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
