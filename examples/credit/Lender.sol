// SPDX-License-Identifier: Apache-2.0
pragma solidity ^0.8.0;

import {Verifier} from "./Verifier.sol"; // from `jst export --format solidity`

/// Grants a loan to whoever proves that the record which the bureau registered for them passes.
contract Lender {
    Verifier public immutable verifier;
    address public immutable bureau = msg.sender;
    mapping(address => uint256) public records;
    mapping(address => uint256) public loans;

    constructor(Verifier verifier_) {
        verifier = verifier_;
    }

    function register(address applicant, uint256 digest) external {
        require(msg.sender == bureau, "only the bureau registers");
        records[applicant] = digest;
    }

    /// What the applicant's next proof must be made for. It changes with every loan.
    function challenge(address applicant) public view returns (bytes32) {
        return keccak256(abi.encode(block.chainid, address(this), applicant, loans[applicant]));
    }

    function borrow(bytes calldata proof, uint256[3] calldata input) external {
        uint256 context = verifier.contextOfBytes(abi.encode(challenge(msg.sender)));
        require(verifier.context(input) == context, "another sender, or a replay");
        require(verifier.inputDigest_record(input) == records[msg.sender], "another record");
        require(verifier.revealed_risk_below_0_2(input), "declined");
        verifier.verifyProof(proof, input);
        loans[msg.sender] += 1;
    }
}
