package trigger

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	_ "time/tzdata" // a condition can name a time zone, and the image has no files of them

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/vm"

	"tailrace/internal/message"
)

// Condition is a compiled expression. The zero value always holds.
type Condition struct {
	// Text is as it was written.
	Text    string
	program *vm.Program
}

// scope is what an expression can name. The images are functions of a path, so that only those parts of one are needed
// which evaluation reaches.
type scope struct {
	Op      string                                             `expr:"op"`
	Before  func(path ...message.Value) (message.Value, error) `expr:"$before"`
	After   func(path ...message.Value) (message.Value, error) `expr:"$after"`
	Changed func(path string) (bool, error)                    `expr:"changed"`
	Member  func(of, name message.Value) message.Value         `expr:"$member"`
}

// UnmarshalText compiles an expression.
func (c *Condition) UnmarshalText(text []byte) (err error) {
	c.Text = string(text)
	c.program, err = expr.Compile(c.Text, expr.Env(scope{}), expr.Patch(lenient{}), expr.AsBool())
	if err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		if strings.HasPrefix(first, "unknown name null") {
			first += "; write nil"
		}
		return errors.New(first)
	}
	return nil
}

// lenient rewrites an expression for documents, whose fields may be missing: a
// member of nothing is nil, and nil is false, and neither less nor more than anything.
type lenient struct{}

func (lenient) Visit(node *ast.Node) {
	call := func(name string, args ...ast.Node) {
		ast.Patch(node, &ast.CallNode{Callee: &ast.IdentifierNode{Value: name}, Arguments: args})
	}
	binary := func(left ast.Node, operator string, right ast.Node) ast.Node {
		return &ast.BinaryNode{Left: left, Operator: operator, Right: right}
	}
	orFalse := func(operand *ast.Node) {
		if _, isCall := (*operand).(*ast.CallNode); isCall {
			ast.Patch(operand, binary(*operand, "??", &ast.BoolNode{}))
		}
	}
	switch n := (*node).(type) {
	case *ast.UnaryNode:
		if n.Operator == "!" || n.Operator == "not" {
			orFalse(&n.Node)
		}
	case *ast.ConditionalNode:
		orFalse(&n.Cond)
	case *ast.IdentifierNode:
		if n.Value == "before" || n.Value == "after" {
			call("$" + n.Value)
		}
	case *ast.MemberNode:
		name, path := callOf(n.Node)
		if !n.Method && (name == "$before" || name == "$after") && isConstant(n.Property) {
			call(name, append(slices.Clip(path), n.Property)...)
		} else if !n.Method {
			call("$member", n.Node, n.Property)
		}
	case *ast.BinaryNode:
		if slices.Contains([]string{"&&", "||", "and", "or"}, n.Operator) {
			orFalse(&n.Left)
			orFalse(&n.Right)
		}
		if slices.Contains([]string{"<", "<=", ">", ">="}, n.Operator) {
			guarded := binary(n.Left, n.Operator, n.Right)
			for _, side := range []ast.Node{n.Right, n.Left} {
				guarded = binary(binary(side, "!=", &ast.NilNode{}), "&&", guarded)
			}
			ast.Patch(node, guarded)
		}
	}
}

// callOf returns the name and arguments of a function's call, or nothing for any other node.
func callOf(node ast.Node) (name string, args []ast.Node) {
	switch n := node.(type) {
	case *ast.ChainNode:
		return callOf(n.Node)
	case *ast.CallNode:
		if callee, isNamed := n.Callee.(*ast.IdentifierNode); isNamed {
			return callee.Value, n.Arguments
		}
	}
	return "", nil
}

func isConstant(node ast.Node) bool {
	switch node.(type) {
	case *ast.StringNode, *ast.IntegerNode:
		return true
	}
	return false
}

func member(of, name message.Value) message.Value {
	switch v := of.(type) {
	case message.Document:
		return v[fmt.Sprint(name)]
	case []message.Value:
		if i, ok := name.(int); ok && i >= -len(v) && i < len(v) {
			return v[(i+len(v))%len(v)]
		}
	}
	return nil
}

func (c Condition) holds(change *message.Change) (bool, error) {
	if c.program == nil {
		return true, nil
	}
	i := &images{change: change}
	env := scope{Op: string(change.Op), Before: i.before, After: i.after, Changed: i.changed, Member: member}
	result, err := expr.Run(c.program, env)
	if missing, ok := errors.AsType[missingImageError](err); ok {
		return false, missing
	}
	if failure, ok := errors.AsType[*file.Error](err); ok {
		// Its own message can quote a value.
		return false, fmt.Errorf("the condition fails at line %d, column %d; check the types of its fields",
			failure.Line, failure.Column+1)
	}
	holds, _ := result.(bool)
	return holds, err
}
