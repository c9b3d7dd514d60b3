package registry

import "fmt"

const maxReferences = 200

// pointer is a reference as a registry's API gives it.
type pointer interface {
	importName() string
}

// follow gets the text that a pointer names, and the pointers of that.
type follow[P pointer] func(P) (text string, further []P, err error)

// resolve gives s all that the pointers lead to, each after its own references.
func resolve[P pointer](s *Source, pointers []P, get follow[P]) error {
	seen := map[string]bool{}

	var add func([]P) error
	add = func(pointers []P) error {
		for _, p := range pointers {
			if seen[p.importName()] {
				continue
			}
			seen[p.importName()] = true
			if len(seen) > maxReferences {
				return unusable{fmt.Errorf("its schema has more references than the limit of %d", maxReferences)}
			}

			text, further, err := get(p)
			if err != nil {
				return err
			}
			if err := add(further); err != nil {
				return err
			}
			s.References = append(s.References, Reference{p.importName(), text})
		}
		return nil
	}
	return add(pointers)
}
