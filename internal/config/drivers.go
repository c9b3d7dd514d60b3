package config

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"chsink/internal/spelling"
	"chsink/source"
)

// drivers are the broker types that a file may use. The first is the default.
//
// Their own keys are read in two steps, because a source's type is known only after the
// environment has been applied, and two drivers may give one name different meanings. The tree
// sets every key aside that any driver declares, and a section later reads it for the one in use.
type drivers struct {
	all []source.Driver
	// keys has the drivers' own keys, under the type of Source and that of Mapping.
	keys map[reflect.Type][]driverKey
}

// driverKey is one key of one driver.
type driverKey struct {
	name, driver string
	field        reflect.StructField
}

func newDrivers(list []source.Driver) (drivers, error) {
	d := drivers{keys: map[reflect.Type][]driverKey{}}
	if len(list) == 0 {
		return d, errors.New("a configuration needs at least one driver")
	}

	for _, driver := range list {
		driver = withDefaultKeys(driver)
		d.all = append(d.all, driver)
		if driver.Options != nil {
			if err := d.declare(driver.Type, reflect.TypeFor[Source](), reflect.TypeOf(driver.Options())); err != nil {
				return d, err
			}
		}
		if driver.TopicOptions != nil {
			if err := d.declare(driver.Type, reflect.TypeFor[Mapping](), reflect.TypeOf(driver.TopicOptions())); err != nil {
				return d, err
			}
		}
	}
	return d, nil
}

// declare adds the fields of a driver's options to the keys of a section, which is Source or Mapping.
func (d drivers) declare(driver string, section, options reflect.Type) error {
	if options == nil || options.Kind() != reflect.Pointer || options.Elem().Kind() != reflect.Struct {
		return fmt.Errorf("the options of driver %s must be a pointer to a struct", driver)
	}
	for key, field := range fieldsOf(options.Elem()) {
		if slices.Contains(keysOf(section), key) {
			return fmt.Errorf("driver %s declares the key %s, which all drivers share; rename it", driver, key)
		}
		d.keys[section] = append(d.keys[section], driverKey{key, driver, field})
	}
	return nil
}

// declarers lists the types of the drivers that have a key in a section.
func (d drivers) declarers(section reflect.Type, name string) (types []string) {
	for _, key := range d.keys[section] {
		if key.name == name {
			types = append(types, key.driver)
		}
	}
	return types
}

// validKeys lists the keys of a struct, and those that drivers add to it.
func (d drivers) validKeys(typ reflect.Type) []string {
	names := keysOf(typ)
	for _, key := range d.keys[typ] {
		if !slices.Contains(names, key.name) {
			names = append(names, key.name)
		}
	}
	return names
}

func (d drivers) find(sourceType string) (source.Driver, bool) {
	at := slices.IndexFunc(d.all, func(driver source.Driver) bool { return driver.Type == sourceType })
	if at < 0 {
		return source.Driver{}, false
	}
	return d.all[at], true
}

func (d drivers) types() (types []string) {
	for _, driver := range d.all {
		types = append(types, driver.Type)
	}
	return types
}

// typesThatAre names the drivers whose sources are known to implement an optional interface, as "a, b or c".
func typesThatAre[Capability any](d drivers) string {
	var types []string
	for _, driver := range d.all {
		if _, able := driver.Prototype.(Capability); able {
			types = append(types, driver.Type)
		}
	}
	return spelling.Alternatives(types)
}

// exampleSource is an entry of sources, for the remedy of a mistake.
func (d drivers) exampleSource() string {
	return fmt.Sprintf("main: {type: %s, brokers: [%s]}", d.all[0].Type, exampleAddress(d.all[0]))
}

func exampleAddress(driver source.Driver) string {
	return cmp.Or(driver.ExampleAddress, "localhost:9092")
}
