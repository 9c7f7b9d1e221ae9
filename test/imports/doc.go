// Package imports tests what each package may import. It needs no stack.
package imports
