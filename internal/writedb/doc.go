// Package writedb owns all SQL on Freshet's tables in the write database.
package writedb
