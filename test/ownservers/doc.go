// Package ownservers tests a deployment that follows docs/deployment.md, on servers with TLS, authentication and ACLs.
package ownservers
