// For each listed file, prints what Go's own parser finds: the declarations with their names and
// positions, then each unresolved x of an x.Y.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"slices"
	"strings"
)

func main() {
	list, err := os.ReadFile(os.Args[1])
	if err != nil {
		panic(err)
	}
	for path := range strings.Lines(string(list)) {
		file, err := parser.ParseFile(token.NewFileSet(), strings.TrimSpace(path), nil, 0)
		if err != nil {
			panic(err)
		}
		var spans []string
		for _, decl := range file.Decls {
			if group, ok := decl.(*ast.GenDecl); !ok || group.Tok != token.IMPORT {
				spans = append(spans, fmt.Sprintf("%s:%d-%d", strings.Join(names(decl), ","), decl.Pos()-1, decl.End()-1))
			}
		}
		unresolved := map[string]bool{}
		ast.Inspect(file, func(node ast.Node) bool {
			if selector, ok := node.(*ast.SelectorExpr); ok {
				if name, ok := selector.X.(*ast.Ident); ok && name.Obj == nil {
					unresolved[name.Name] = true
				}
			}
			return true
		})
		fmt.Printf("%s | %s\n", strings.Join(spans, " "), strings.Join(slices.Sorted(maps.Keys(unresolved)), " "))
	}
}

func names(decl ast.Decl) (found []string) {
	if function, ok := decl.(*ast.FuncDecl); ok {
		if function.Recv != nil {
			for node := range ast.Preorder(function.Recv.List[0].Type) {
				if owner, ok := node.(*ast.Ident); ok {
					return []string{owner.Name + "." + function.Name.Name}
				}
			}
		}
		return []string{function.Name.Name}
	}
	for _, spec := range decl.(*ast.GenDecl).Specs {
		switch spec := spec.(type) {
		case *ast.TypeSpec:
			found = append(found, spec.Name.Name)
		case *ast.ValueSpec:
			for _, name := range spec.Names {
				found = append(found, name.Name)
			}
		}
	}
	return found
}
