//go:build tools

// Keeps franz-go, whose own tests xtask builds, among the module's requirements.

package main

import _ "github.com/twmb/franz-go/pkg/kgo"
