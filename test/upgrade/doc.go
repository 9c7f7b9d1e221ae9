// Package upgrade tests that the data, the running services and the user code of the latest release work with this
// checkout. It builds that release from the Git history, so it needs a full clone.
package upgrade
