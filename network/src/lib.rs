//! A reactor for length-prefixed protocols, with ordered pipelining, sendfile and long polls.
